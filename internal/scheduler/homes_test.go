package scheduler

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"drover/internal/api"
	"drover/internal/config"
	"drover/internal/notice"
	"drover/internal/placement"
)

// withData is a cluster whose service has data, and no replica yet.
func withData(t *testing.T) *sim {
	service := config.Service{}
	service.Data = true
	s := newSim(t, service)
	for _, m := range s.Members {
		s.puts(m.ID)
	}
	return s
}

// puts says for which indexes a node has data.
func (s *sim) puts(node string, indexes ...int) {
	report := s.Reports[node]
	report.Data = &Survey{Full: map[string][]int{"web": indexes}}
	s.Reports[node] = report
}

func (s *sim) scaleTo(replicas int) {
	s.Services[0].Replicas = replicas
	s.run(5 * time.Second)
}

// runsAt compares the copies that are to run, as in "0@n2 1@n1".
func (s *sim) runsAt(want string) {
	s.t.Helper()
	var copies []string
	for _, a := range s.Schedule.Assignments {
		if a.Runs() {
			copies = append(copies, fmt.Sprint(a.Index, "@", a.ID))
		}
	}
	slices.Sort(copies)
	if got := strings.Join(copies, " "); got != want {
		s.t.Fatalf("the copies are %q, want %q:\n%s", got, want, strings.Join(s.events, "\n"))
	}
}

func (s *sim) shown() (reasons string, disputed bool) {
	var status api.Status
	s.schedulers[2].Describe(s.View, &status)
	for _, replica := range status.Services[0].Replicas {
		reasons += replica.Reason + "\n"
	}
	return reasons, len(status.Warnings.Messages(notice.DataDisputed)) > 0
}

func (s *sim) explains(reason string, disputed bool) {
	s.t.Helper()
	if reasons, warned := s.shown(); !strings.Contains(reasons, reason) || warned != disputed {
		s.t.Fatalf("status warns of a dispute: %v, and says %q; want %v and %q", warned, reasons, disputed, reason)
	}
}

func (s *sim) use(replica, node string) {
	s.t.Helper()
	if _, err := s.schedulers[2].UseData(s.t.Context(), s.View, replica, node); err != nil {
		s.t.Fatal(err)
	}
	s.run(20 * time.Second)
}

func TestReplicasGoToTheirFoldersWithNoRecordOfThem(t *testing.T) {
	s := withData(t)
	s.puts("n3", 0, 4)
	s.puts("n2", 1)
	s.scaleTo(2)
	s.runsAt("0@n3 1@n2")
	s.scaleTo(4)
	s.runsAt("0@n3 1@n2 2@n1 4@n3")
}

func TestEmptyReplicaGivesWayToDataThatTurnsUp(t *testing.T) {
	for index, want := range []string{"0@n3", "1@n3"} {
		s := withData(t)
		s.scaleTo(1)
		s.runsAt("0@n1")
		s.puts("n3", index)
		s.run(5 * time.Second)
		s.runsAt(want)
	}
}

func TestNothingStartsEmptyBeforeEveryLiveNodeHasReported(t *testing.T) {
	s := withData(t)
	s.Members[2].OffStore = true
	delete(s.Reports, "n3")
	s.scaleTo(1)
	s.run(10 * time.Minute)
	s.runsAt("")
	s.explains("n3: may have its data", false)
	s.Members[2].OffStore = false
	s.puts("n3", 0)
	s.run(5 * time.Second)
	s.runsAt("0@n3")
}

func TestNewStoreWaitsAWhileForTheOtherNodes(t *testing.T) {
	s := withData(t)
	s.Expected = 4
	s.scaleTo(1)
	s.runsAt("")
	s.explains("1 other node: may have its data", false)
	s.run(joinWait)
	s.runsAt("0@n1")
}

func TestOnlyAnOperatorChoosesBetweenTwoFolders(t *testing.T) {
	s := withData(t)
	s.puts("n2", 0)
	s.puts("n3", 0)
	s.scaleTo(2)
	s.run(time.Hour)
	s.runsAt("1@n1")
	s.explains("n2, n3: each has data for it; choose with `drover data use web-0 NODE`", true)
	if _, err := s.schedulers[0].UseData(t.Context(), s.View, "web-0", "n1"); !errors.Is(err, ErrNoData) {
		t.Fatalf("choosing a node with no data gives %v", err)
	}
	s.use("web-0", "n3")
	s.runsAt("0@n3 1@n1")
	s.explains("", false)
	s.use("web-0", "n2")
	s.runsAt("0@n2 1@n1")
}

func TestHomeThatMayHaveDataNeverMovesByItself(t *testing.T) {
	s := withData(t)
	s.scaleTo(1)
	s.setUp(0, false) // before it has told of what the replica wrote
	s.puts("n2", 0)
	s.run(time.Minute)
	s.runsAt("0@n1")
	s.explains("has its data, but it is down", true)
	s.use("web-0", "n2")
	s.runsAt("0@n2")
	s.puts("n1", 0)
	s.setUp(0, true)
	s.run(time.Minute)
	s.runsAt("0@n2")
	s.explains("", false)
}

func TestReplicaFollowsItsFolderFromAFormerNode(t *testing.T) {
	s := withData(t)
	s.puts("n3", 0)
	s.scaleTo(1)
	s.Members = s.Members[:2]
	s.run(time.Minute)
	s.runsAt("0@n3")
	s.puts("n2", 0)
	s.run(5 * time.Second)
	s.runsAt("0@n2")
}

func TestAbandonedFolderDrawsNoReplicaBack(t *testing.T) {
	s := withData(t)
	s.puts("n1", 0)
	s.scaleTo(1)
	s.setUp(0, false)
	if _, err := s.schedulers[1].Abandon(t.Context(), s.View, "web-0"); err != nil {
		t.Fatal(err)
	}
	s.run(time.Minute)
	s.setUp(0, true)
	s.run(time.Minute)
	s.runsAt("0@n2")
	s.explains("", false)
	want := []api.DataFolder{
		{Service: "web", Node: "n1", Content: api.DataPresent, Use: api.DataAbandoned},
		{Service: "web", Node: "n2", Content: api.DataEmpty, Use: api.DataHome},
	}
	if got := s.ListData(); !slices.Equal(got, want) {
		t.Errorf("it lists %+v", got)
	}
}

func TestReplicaWaitsForDataOnANodeThatRefusesIt(t *testing.T) {
	s := withData(t)
	s.Members[0].Labels = config.Labels{"db": "yes"}
	s.Services[0].Where = config.Selector{"db": "yes"}
	s.puts("n2", 0)
	s.scaleTo(1)
	s.runsAt("")
	s.explains("n2: has its data, but `where` leaves it out", false)
}

func TestEveryNodeKeepsTheIndexOfItsFolder(t *testing.T) {
	s := withData(t)
	s.Services[0].Everywhere = true
	s.puts("n1", 2)
	s.scaleTo(0)
	s.runsAt("0@n2 1@n3 2@n1")
	s.puts("n2", 5)
	s.run(5 * time.Second)
	s.runsAt("1@n3 2@n1 5@n2")

	s = withData(t)
	s.Services[0].Everywhere = true
	s.puts("n1", 0)
	s.puts("n2", 0)
	s.scaleTo(0)
	s.runsAt("1@n3")
}

func TestFormerNodeIsNotAmongAllButItsFolderStillCounts(t *testing.T) {
	s := withData(t)
	s.Services[0].Everywhere = true
	s.puts("n3", 7)
	s.scaleTo(0)
	s.runsAt("0@n1 1@n2 7@n3")
	s.Members = s.Members[:2]
	s.run(time.Minute)
	s.runsAt("0@n1 1@n2")
	s.puts("n2", 7)
	s.run(5 * time.Second)
	s.runsAt("0@n1 7@n2")
}

func TestNodeWithholdsAReplicaWhoseFolderHasVanished(t *testing.T) {
	s := withData(t)
	s.puts("n1", 0)
	s.scaleTo(1)
	key := s.Schedule.Assignments[0].Key
	withheld := func(started bool) bool {
		s.Self = "n1"
		return len(s.Withheld([]Key{key}, func(Key) bool { return started })) > 0
	}
	if withheld(false) {
		t.Error("it is withheld from its data")
	}
	s.puts("n1")
	s.run(vanishWait / 2)
	if !withheld(false) || withheld(true) {
		t.Error("only a replica that has emptied its own folder may run on")
	}
	s.run(vanishWait)
	if withheld(false) || s.Schedule.Assignments[0].Phase != placement.Ready {
		t.Error("it may not restart on the folder that it has emptied")
	}
	s.puts("n2", 0)
	if !withheld(true) {
		t.Error("it runs empty beside its data")
	}
}

// unmounts makes some nodes lose their folders, and withhold the replicas that they are told to.
func (s *sim) unmounts(nodes ...string) {
	for _, node := range nodes {
		s.puts(node)
	}
	s.reports = func(id string) {
		s.report(id)
		for i, c := range s.Reports[id].Copies {
			s.Self = id
			if reason := s.Withheld([]Key{c.Key}, func(Key) bool { return false })[c.Key]; reason != "" {
				s.Reports[id].Copies[i] = Copy{Key: c.Key, State: stateWaiting, Reason: reason}
			}
		}
	}
	s.run(2 * time.Minute)
}

func (s *sim) hasReady(want int) {
	s.t.Helper()
	var status api.Status
	s.schedulers[2].Describe(s.View, &status)
	if got := status.Services[0]; got.Ready != want {
		s.t.Fatalf("want %d ready: %+v", want, got)
	}
}

func TestOnlyCopyOfTheDataNeverStartsEmptyUnasked(t *testing.T) {
	s := withData(t)
	s.puts("n1", 0)
	s.scaleTo(1)
	s.unmounts("n1")
	s.hasReady(0)
	s.explains("`drover abandon web-0`", false)
	if s.Schedule.Assignments[0].Failure == "" {
		t.Error("`resume` would wait for it for ever")
	}
	s.puts("n1", 0)
	s.run(time.Second)
	s.hasReady(1)

	s.unmounts("n1")
	if _, err := s.schedulers[1].Abandon(t.Context(), s.View, "web-0"); err != nil {
		t.Fatal(err)
	}
	s.run(20 * time.Second)
	s.hasReady(1)
}

func TestShardDoesNotStartEmptyBesideAnother(t *testing.T) {
	for ready, nodes := range map[int][]string{1: {"n1"}, 0: {"n1", "n2"}} {
		s := withData(t)
		s.puts("n1", 0)
		s.puts("n2", 1)
		s.scaleTo(2)
		s.unmounts(nodes...)
		s.hasReady(ready)
	}
}

func TestServiceThatIsAddedAgainMayHaveLostItsFolders(t *testing.T) {
	s := withData(t)
	s.puts("n1", 0)
	s.scaleTo(1)
	services := s.Services
	s.Services = nil
	s.run(time.Minute)
	s.Services = services
	s.unmounts("n1")
	s.hasReady(1)
}
