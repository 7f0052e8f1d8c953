package scheduler

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"drover/internal/api"
	"drover/internal/config"
	"drover/internal/notice"
)

// A sim is three nodes with a scheduler each, one store, and a clock.
type sim struct {
	View
	t          *testing.T
	now        time.Time
	schedulers []*Scheduler
	version    int64
	failsOn    map[string]bool // by node, or by version
	stuck      string          // a node whose scheduler does nothing
	events     []string
	reports    func(node string)
	writes     func(Schedule)
}

func newSim(t *testing.T, service config.Service) *sim {
	service.Name, service.Version, service.ReplaceAfter, service.ReadyTimeout = "web", "v1", 10*time.Second, time.Minute
	s := &sim{t: t, failsOn: map[string]bool{}}
	s.reports, s.writes = s.report, func(Schedule) {}
	s.View = View{Quorum: true, Era: "a/1", Services: []config.Service{service}, Reports: map[string]Report{}}
	for _, name := range []string{"n1", "n2", "n3"} {
		s.Members = append(s.Members, Member{Host: Host{name, name}, Heard: true, Alive: true})
		scheduler := New(s, func(_ notice.Kind, _, message string) { s.events = append(s.events, message) })
		scheduler.now = func() time.Time { return s.now }
		s.schedulers = append(s.schedulers, scheduler)
	}
	s.run(5 * time.Second)
	return s
}

func (s *sim) Fetch(context.Context) (Stored, error) {
	return Stored{Schedule: s.Schedule, Version: s.version, Index: s.version, Era: s.Era}, nil
}

func (s *sim) Swap(_ context.Context, next Schedule, version int64) error {
	if version != s.version {
		return errors.New("stale")
	}
	s.writes(next)
	s.Schedule, s.version = next, version+1
	return nil
}

func (s *sim) run(d time.Duration) {
	s.t.Helper()
	for end := s.now.Add(d); s.now.Before(end); s.now = s.now.Add(500 * time.Millisecond) {
		for _, m := range s.Members {
			if m.Heard && !m.OffStore {
				s.reports(m.ID)
			}
		}
		for i, m := range s.Members {
			s.Self = m.ID
			if m.Heard && m.ID != s.stuck {
				if err := s.schedulers[i].Step(s.t.Context(), s.View); err != nil {
					s.t.Fatal(err)
				}
			}
		}
	}
}

func (s *sim) report(id string) {
	report := s.Reports[id]
	report.Era = s.Era
	if s.Schedule.Era == s.Era {
		report.Seen, report.Copies = s.Schedule.Serial, nil
		for _, a := range s.Schedule.Assignments {
			c := (Copy{Key: a.Key, State: stateReady, Fence: a.Fence})
			if a.ID == id && a.Runs() {
				if s.failsOn[id] || s.failsOn[a.Version] {
					c.State, c.Reason = stateFailed, "no such image"
				}
				report.Copies = append(report.Copies, c)
			}
		}
	}
	s.Reports[id] = report
}

func (s *sim) setUp(i int, up bool) { s.Members[i].Heard, s.Members[i].Alive = up, up }

// expect compares how many copies each node is to run, as in "2/2/1".
func (s *sim) expect(want string) {
	s.t.Helper()
	counts := map[string]int{}
	for _, a := range s.Schedule.Assignments {
		if a.Runs() {
			counts[a.ID]++
		}
	}
	if got := fmt.Sprintf("%d/%d/%d", counts["n1"], counts["n2"], counts["n3"]); got != want {
		s.t.Fatalf("the copies are at %s, want %s:\n%s", got, want, strings.Join(s.events, "\n"))
	}
}

func TestGraceRunsOnlyUnderAQuorum(t *testing.T) {
	s := newSim(t, config.Service{Replicas: 6})
	s.setUp(0, false)
	s.Quorum = false
	s.run(time.Minute)
	s.Quorum = true
	s.run(9 * time.Second)
	s.expect("2/2/2")
	s.run(2 * time.Second)
	s.expect("0/3/3")
}

func TestFlappingNodeGetsNothingUntilSteady(t *testing.T) {
	s := newSim(t, config.Service{Replicas: 6})
	s.setUp(2, false)
	s.run(15 * time.Second)
	for _, up := range []time.Duration{4, 8, 15, 30, 60} {
		s.setUp(2, true)
		s.run(up * time.Second)
		s.expect("3/3/0")
		s.setUp(2, false)
		s.run(3 * time.Second)
	}
	s.setUp(2, true)
	s.run(3 * time.Minute)
	s.expect("2/2/2")
}

func TestFailingNodeIsTriedEverMoreRarely(t *testing.T) {
	s := newSim(t, config.Service{})
	s.failsOn["n2"], s.Services[0].Replicas = true, 3
	s.run(time.Minute)
	s.expect("2/0/1")
	s.run(time.Hour)
	if tries := strings.Count(strings.Join(s.events, "\n"), "starts on n2"); tries != 5 {
		t.Errorf("n2 was tried %d times in an hour", tries)
	}
	s.failsOn["n2"] = false
	s.run(5 * time.Minute)
	s.expect("1/1/1")
}

func TestBrokenVersionHaltsAndStopsNothing(t *testing.T) {
	s := newSim(t, config.Service{Replicas: 1})
	s.failsOn["v2"], s.Services[0].Version, s.events = true, "v2", nil
	s.run(5 * time.Minute)
	var status api.Status
	s.schedulers[1].Describe(s.View, &status)
	if got := status.Services[0]; len(got.Replicas) != 2 || s.Schedule.Assignments[0].Version != "v1" || got.State != api.ServiceHalted || got.Ready != 1 || !strings.Contains(got.Reason, "no such image") {
		t.Errorf("after %q: %+v", s.events, got)
	}
}

func TestAnotherNodeDoesWorkThatIsLeftUndone(t *testing.T) {
	s := newSim(t, config.Service{Replicas: 3})
	s.stuck, s.Services[0].Replicas = s.Schedule.Leader, 6
	s.run(overdueAfter + time.Second)
	s.expect("2/2/2")
}

func TestSuccessorWaitsOutTheLease(t *testing.T) {
	service := config.Service{Replicas: 1}
	service.Exclusive = true
	s := newSim(t, service)
	first, renewed := s.Schedule.Assignments[0], s.now
	// n1 seems dead, but renews for as long as the store lets it.
	for s.setUp(0, false); !slices.ContainsFunc(s.Schedule.Assignments, func(a Assignment) bool { return a.Fence > first.Fence }); s.run(time.Millisecond) {
		if stored, _ := s.Fetch(t.Context()); len(stored.Leased("n1")) > 0 {
			renewed = s.now.Add(500 * time.Millisecond)
		}
		if s.now.Sub(renewed) > 2*Lease {
			t.Fatal("no successor")
		}
	}
	if waited := s.now.Sub(renewed); waited <= Lease {
		t.Errorf("the successor started %s after the last renewal", waited)
	}
}

func TestRestoreKeepsWhatRuns(t *testing.T) {
	s := newSim(t, config.Service{Replicas: 2})
	snapshot := s.Schedule
	s.Reports["n1"] = Report{Drained: true}
	s.run(5 * time.Second)
	s.expect("0/1/1")
	before, serial := maps.Clone(s.Reports), s.Schedule.Serial
	s.Schedule, s.Era, s.events = snapshot, "a/2", nil
	s.run(time.Minute)
	s.expect("0/1/1")
	if len(s.events) > 0 || s.Schedule.Serial <= serial || before["n3"].Copies[0].Key != s.Reports["n3"].Copies[0].Key {
		t.Errorf("serial %d became %d, after %q", serial, s.Schedule.Serial, s.events)
	}
}

func TestExclusiveReplicaLeavesANodeThatCannotRenew(t *testing.T) {
	service := config.Service{Replicas: 1}
	service.Exclusive = true
	s := newSim(t, service)
	s.Members[0].OffStore, s.stuck = true, "n1"
	s.run(2 * time.Minute)
	s.expect("0/1/0")
}

func TestRestoreFromBeforeAServiceStopsIt(t *testing.T) {
	s := newSim(t, config.Service{Replicas: 3})
	s.Schedule, s.Services, s.Era = Schedule{}, nil, "a/2"
	s.run(time.Minute)
	if !s.Idle() {
		t.Errorf("replicas run on: %+v", s.Reports)
	}
}

func TestDeadNodesReplicasAreTheLastResort(t *testing.T) {
	s := newSim(t, config.Service{Replicas: 2})
	for down, want := range [][]bool{{false, true}, {true, true}} {
		s.setUp(down, false)
		if got := s.Locations(); got[0].Ready != want[0] || got[1].Ready != want[1] {
			t.Errorf("with %d nodes down: %+v", down+1, got)
		}
	}
}
