package scheduler

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"drover/internal/api"
	"drover/internal/config"
	"drover/internal/placement"
)

// A farm is a sim whose copies take time to start, crash, and write data. A version's
// name says how it behaves: "exits 4", "sours 8" (its check fails from then on),
// "hangs", or anything else for one that works.
type farm struct {
	*sim
	started map[site]time.Time
	folders map[string][]int  // by node
	spoils  map[string]string // by node: how every version but v1 behaves there
	fault   func(site) string // overrides that
}

type site struct {
	node string
	Key
}

const startup = 2 * time.Second

// kinds are the services for which a rollout or a drain has to go different ways.
var kinds = map[string]config.Service{
	"plain":      {Replicas: 3},
	"single":     {Replicas: 1},
	"apart":      {Replicas: 3, MaxPer: map[string]int{config.NodeLabel: 1}},
	"everywhere": {Everywhere: true, Workload: config.Workload{Program: config.Program{Ports: []config.ServicePort{{Number: 80}}}}},
	"exclusive":  {Replicas: 1, Workload: config.Workload{Program: config.Program{Exclusive: true}}},
	"data":       {Replicas: 3, Workload: config.Workload{Program: config.Program{Data: true}}},
}

// newFarm runs a service until its v1 is good.
func newFarm(t *testing.T, service config.Service) *farm {
	f := &farm{sim: newSim(t, config.Service{}), started: map[site]time.Time{}, folders: map[string][]int{}, spoils: map[string]string{}}
	service.Name, service.Version = "web", "v1"
	service.ReplaceAfter, service.ReadyTimeout, service.MinReady = 10*time.Second, time.Minute, 30*time.Second
	f.Services[0], f.reports = service, f.report
	f.until("v1 is good", time.Minute, f.done)
	return f
}

func (f *farm) report(id string) {
	report := f.Reports[id]
	report.Era, report.Copies = f.Era, nil
	if f.Schedule.Era == f.Era {
		report.Seen = f.Schedule.Serial
		f.obey(id)
	}
	for at, since := range f.started {
		if at.node == id {
			report.Copies = append(report.Copies, f.behave(at, since))
		}
	}
	slices.SortFunc(report.Copies, func(a, b Copy) int { return cmp.Or(a.Index-b.Index, strings.Compare(a.Version, b.Version)) })
	report.Data = &Survey{Full: map[string][]int{"web": f.folders[id]}}
	f.Reports[id] = report
}

func (f *farm) obey(id string) {
	wanted := map[site]bool{}
	for _, a := range f.Schedule.Assignments {
		at := site{a.ID, a.Key}
		wanted[at] = wanted[at] || a.Runs()
		if _, runs := f.started[at]; a.ID != id || !a.Runs() || runs {
			continue
		}
		f.started[at] = f.now
		if !f.Services[0].Data || slices.Contains(f.folders[id], a.Index) {
			continue
		}
		for _, m := range f.Members {
			if m.Heard && slices.Contains(f.folders[m.ID], a.Index) {
				f.fail("%s starts empty on %s, and %s has its data", a.replica(), id, m.ID)
			}
		}
		f.folders[id] = slices.Sorted(slices.Values(append(f.folders[id], a.Index)))
	}
	for at := range f.started {
		if at.node == id && !wanted[at] {
			delete(f.started, at)
		}
	}
}

func (f *farm) behave(at site, since time.Time) Copy {
	name := at.Version
	if at.Version != "v1" {
		name = cmp.Or(f.spoils[at.node], name)
	}
	if f.fault != nil {
		name = cmp.Or(f.fault(at), name)
	}
	how, seconds := "", 0
	_, _ = fmt.Sscan(name, &how, &seconds) // most have no number
	life, age := startup+time.Duration(seconds)*time.Second, f.now.Sub(since)
	c := Copy{Key: at.Key, State: stateReady, PID: 1}
	if f.Services[0].Exclusive {
		c.Fence = 1
	}
	if how == "exits" {
		c.Restarts, age = int(age/life), age%life
	}
	switch {
	case how == "fails":
		c.State, c.Reason, c.PID = stateFailed, "its port is in use", 0
	case how == "hangs" || age < startup:
		c.State = stateStarting
	case how == "sours" && age >= life:
		c.State = stateNotReady
	}
	return c
}

func (f *farm) fail(format string, args ...any) {
	f.t.Helper()
	f.t.Fatalf("%s\n%+v\n%s", fmt.Sprintf(format, args...), f.status(), strings.Join(f.events[max(0, len(f.events)-25):], "\n"))
}

func (f *farm) status() api.Service {
	var status api.Status
	f.schedulers[slices.IndexFunc(f.Members, func(m Member) bool { return m.Heard })].Describe(f.View, &status)
	return status.Services[0]
}

func (f *farm) done() bool {
	s := f.status()
	return s.State == api.ServiceSteady && s.Good == s.Version
}

func (f *farm) halted() bool { return f.status().State == api.ServiceHalted }

func (f *farm) until(what string, within time.Duration, holds func() bool) {
	f.t.Helper()
	for end := f.now.Add(within); !holds(); f.run(time.Second) {
		if f.now.After(end) {
			f.fail("after %s, it is not so that %s", within, what)
		}
	}
}

func (f *farm) apply(version string) { f.Services[0].Version = version }

// serving counts the ready copies of a version that the balancers would use.
func (f *farm) serving(version string) (count int) {
	for _, a := range f.Schedule.Assignments {
		if c, _ := f.copyOf(a); a.Runs() && a.Version == version && c.State == stateReady && f.member(a.ID).Heard {
			count++
		}
	}
	return count
}

func (f *farm) power(i int, on bool) {
	f.setUp(i, on)
	for at := range f.started {
		if at.node == f.Members[i].ID && !on {
			delete(f.started, at)
		}
	}
	if !on {
		f.schedulers[i].timers = timers{}
	}
}

func (f *farm) drain(node string, drained bool) {
	report := f.Reports[node]
	report.Drained = drained
	f.Reports[node] = report
}

func (f *farm) empty(node string) bool {
	return !slices.ContainsFunc(f.Schedule.Assignments, func(a Assignment) bool { return a.ID == node && a.Phase != placement.Reserved })
}

func (f *farm) obstacles(node string) []api.Obstacle {
	return f.schedulers[slices.IndexFunc(f.Members, func(m Member) bool { return m.Heard })].Obstacles(f.View, node)
}
