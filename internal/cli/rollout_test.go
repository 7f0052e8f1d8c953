package cli

import (
	"testing"
	"time"

	"drover/internal/api"
)

func TestWatchJudgesARollout(t *testing.T) {
	waiting := []api.Replica{{State: "waiting", Reason: "no room"}}
	for name, c := range map[string]struct {
		change      func(*api.Service, *api.Status, *api.Goal)
		first, then api.Result // at once, and after a minute
	}{
		"proved":   {func(*api.Service, *api.Status, *api.Goal) {}, api.RolloutDone, api.RolloutDone},
		"unproved": {func(s *api.Service, _ *api.Status, _ *api.Goal) { s.Good = "v1" }, api.RolloutUnfinished, api.RolloutUnfinished},
		"canary":   {func(s *api.Service, _ *api.Status, _ *api.Goal) { s.Good, s.Canary = "v1", 1 }, api.RolloutCanary, api.RolloutCanary},
		"halted":   {func(s *api.Service, _ *api.Status, _ *api.Goal) { s.State = api.ServiceHalted }, api.RolloutHalted, api.RolloutHalted},
		"replaced": {func(s *api.Service, _ *api.Status, _ *api.Goal) { s.Settings = "b" }, api.RolloutSuperseded, api.RolloutSuperseded},
		"settings": {func(_ *api.Service, _ *api.Status, g *api.Goal) { g.Watch = time.Second }, api.RolloutUnfinished, api.RolloutDone},
		"halted with new settings": {func(s *api.Service, _ *api.Status, g *api.Goal) {
			s.State, g.Watch = api.ServiceHalted, time.Second
		}, api.RolloutUnfinished, api.RolloutHalted},
		"no place": {func(s *api.Service, _ *api.Status, _ *api.Goal) {
			s.State, s.Replicas = api.ServiceDegraded, waiting
		}, api.RolloutUnfinished, api.RolloutStuck},
		"no place while a node restarts": {func(s *api.Service, status *api.Status, _ *api.Goal) {
			s.State, s.Replicas, status.Nodes = api.ServiceDegraded, waiting, []api.Node{{State: api.NodeDown}}
		}, api.RolloutUnfinished, api.RolloutUnfinished},
		"still stopping": {func(s *api.Service, _ *api.Status, g *api.Goal) {
			*s, *g = api.Service{Name: "web", State: api.ServiceSteady}, api.Goal{Service: "web"}
		}, api.RolloutUnfinished, api.RolloutUnfinished},
		"removed": {func(s *api.Service, _ *api.Status, g *api.Goal) {
			s.Name, *g = "other", api.Goal{Service: "web"}
		}, api.RolloutDone, api.RolloutDone},
	} {
		goal := api.Goal{Service: "web", Version: "v2", Settings: "a"}
		status := api.Status{Services: []api.Service{{Name: "web", Version: "v2", Good: "v2", Settings: "a", Wanted: 3, State: api.ServiceSteady}}}
		c.change(&status.Services[0], &status, &goal)
		w, now := newWatch(goal), time.Now()
		w.look(status, now)
		first := w.Result
		w.look(status, now.Add(time.Minute))
		if first != c.first || w.Result != c.then {
			t.Errorf("%s: %s, then %s: %s", name, first, w.Result, w.Message)
		}
	}
}

func TestWatchHoldsARollbackToMinReady(t *testing.T) {
	ready, starting := api.Replica{Version: "v1", State: "ready"}, api.Replica{Version: "v1", State: "starting"}
	crashed, failed := ready, ready
	crashed.Restarts, failed.Failure = 1, "it keeps exiting"
	for name, c := range map[string]struct {
		looks []api.Replica // 20 s apart
		want  api.Result
	}{
		"nothing had to start": {[]api.Replica{ready}, api.RolloutDone},
		"ready once":           {[]api.Replica{starting, ready}, api.RolloutUnfinished},
		"stays ready":          {[]api.Replica{starting, ready, ready, ready}, api.RolloutDone},
		"crashes unseen":       {[]api.Replica{starting, ready, crashed, crashed}, api.RolloutUnfinished},
		"keeps crashing":       {[]api.Replica{starting, failed, failed, failed, failed}, api.RolloutHalted},
	} {
		w, now := newWatch(api.Goal{Service: "db", Version: "v1", MinReady: 30 * time.Second}), time.Now()
		for i, r := range c.looks {
			s := api.Service{Name: "db", Version: "v1", Good: "v1", Wanted: 1, State: api.ServiceSteady, Replicas: []api.Replica{r}}
			if r.State != "ready" {
				s.State = api.ServiceChanging
			}
			w.look(api.Status{Services: []api.Service{s}}, now.Add(time.Duration(i)*20*time.Second))
		}
		if w.Result != c.want {
			t.Errorf("%s: %s: %s", name, w.Result, w.Message)
		}
	}
}
