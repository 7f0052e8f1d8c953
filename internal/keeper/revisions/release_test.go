package revisions

import (
	"context"
	"strings"
	"testing"

	"drover/internal/api"
	"drover/internal/config"
)

func (n *node) app() config.Service { return n.Origin().Config.Services[0] }

func (n *node) describeServices() (all []api.Service) {
	for _, s := range n.Origin().Config.Services {
		all = append(all, api.Service{Name: s.Name, Version: s.Version, Good: n.good, Former: n.former, CanaryShare: s.Canary.Share})
	}
	return all
}

// proves makes the version that runs the good one, as the scheduler would.
func (n *node) proves() {
	if !sameProgram(n.good, n.app().Version) {
		n.former = n.good
	}
	n.good = n.app().Version
}

// releases applies a version of app, whose script is a file that a balancer uses too.
func (n *node) releases(version, keys string) {
	n.write("a.html", version)
	n.write(mainFile, strings.Replace(firstMain, "replicas: 2", "replicas: 2, files: {run: a.html}, env: {V: "+version+"}"+keys, 1))
	n.applies(n.folder)
}

func (c *cluster) runsApp(version string) {
	c.t.Helper()
	c.settle()
	for _, n := range c.live() {
		if s := n.app(); s.Env["V"] != version || string(s.Files["run"]) != version {
			c.t.Fatalf("%s has %s with the file %q, not %s", n.name, s.Env["V"], s.Files["run"], version)
		}
	}
}

func (n *node) did(applied api.Applied, err error) api.Applied {
	n.t.Helper()
	n.must(err)
	return applied
}

func (n *node) rollsBackApp(number int64) api.Applied {
	n.t.Helper()
	return n.did(n.RollbackService(context.Background(), api.ServiceRollbackRequest{Service: "app", RevisionRequest: api.RevisionRequest{Number: number}}))
}

var theApp = api.ReleaseRequest{Service: "app"}

func TestOneServiceStaysRolledBackUntilTheFilesChangeIt(t *testing.T) {
	c, n1, n2, _ := three(t)
	n1.releases("v1", "")
	n1.proves()
	n1.releases("v2", "")
	n1.releases("v3", "")
	n2.rollsBackApp(0)
	c.runsApp("v1")
	c.has("a.html", "v3") // for the balancer
	if n2.app().Version != c.good || n2.rollsBackApp(0).Changed {
		t.Fatal("it has another version than the good one, or a repeated rollback went further")
	}

	n1.applies(n1.folder)
	n1.write(mainFile, strings.Replace(n1.read(mainFile), "command: [/bin/true], replicas: 2", "replicas: 2,  command: ['/bin/true']", 1))
	n1.add("b.html", "an edit")
	n1.hangUp()
	c.has("b.html", n1.read("b.html"))
	n1.stop()
	n1.start()
	n1.did(n1.Scale(t.Context(), api.ScaleRequest{Service: "app", Replicas: 5}))
	c.runsApp("v1")

	n1.did(n1.apply(n1.folder, func(r *api.ApplyRequest) { r.Retry = []string{"app"} }))
	c.runsApp("v3")
	n2.rollsBackApp(3)
	c.runsApp("v2")
	n1.releases("v4", "")
	c.runsApp("v4")
	if len(c.head().Releases) != 0 || n1.app().Replicas != 5 {
		t.Errorf("it has %d replicas, and %+v", n1.app().Replicas, c.head().Releases)
	}
}

func TestRollbackOfAGoodVersionPassesOverThoseThatFailed(t *testing.T) {
	c, n1, _, _ := three(t)
	n1.releases("v1", "")
	n1.proves()
	n1.releases("broken", "")
	n1.releases("v3", "")
	n1.proves()
	for range 2 { // the second comes while v3 is still the good one
		n1.rollsBackApp(0)
		c.runsApp("v1")
	}
}

func TestRollbackOfAServiceRefusesWhatTheRestCannotUse(t *testing.T) {
	_, n1, _, _ := three(t)
	n1.releases("v1", ", port: auto")
	n1.add(mainFile, "  c: {listen: ':81', backends: [{service: app}]}")
	n1.applies(n1.folder)
	for request, want := range map[api.ServiceRollbackRequest]string{
		{Service: "app"}: "the service app has no port",
		{Service: "pap"}: `no service is named "pap"; there are app`,
		{Service: ""}:    `no service is named ""`,
	} {
		if _, err := n1.RollbackService(t.Context(), request); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: %v", request, err)
		}
	}
}

func TestRestartHappensOnce(t *testing.T) {
	c, n1, _, _ := three(t)
	n1.releases("v1", "")
	n1.proves()
	runsGood := func(after string) {
		t.Helper()
		if n1.app().Version != c.good {
			t.Fatalf("after %s it has %s, not %s", after, n1.app().Version, c.good)
		}
	}
	n1.did(n1.Restart(t.Context(), theApp))
	halted := n1.app().Version
	n1.did(n1.Rollback(t.Context(), api.RevisionRequest{}))
	runsGood("the rollback of an unfinished restart")
	n1.did(n1.Restart(t.Context(), theApp))
	n1.rollsBackApp(0)
	n1.rollsBackApp(0)
	runsGood("two rollbacks of the service")

	n1.add("b.html", "a mistake")
	n1.applies(n1.folder)
	n1.did(n1.Restart(t.Context(), theApp))
	if version := n1.app().Version; version == c.good || version == halted {
		t.Fatalf("the version %s is not new", version)
	}
	n1.proves()
	n1.applies(n1.folder)
	runsGood("an apply")
	n1.did(n1.Rollback(t.Context(), api.RevisionRequest{}))
	runsGood("a rollback")
	c.has("b.html", "b\n")
}

func TestEachNewProgramIsHeldUntilItIsPromoted(t *testing.T) {
	const canary = ", canary: {share: 10%}"
	c, n1, _, _ := three(t)
	held := func(want bool, after string) {
		t.Helper()
		if n1.app().Held != want {
			t.Fatalf("after %s, Held is not %t", after, want)
		}
	}
	n1.releases("v1", "")
	n1.proves()
	n1.releases("v1", canary)
	n1.did(n1.Restart(t.Context(), theApp))
	held(false, "a restart")
	n1.proves()
	n1.releases("v2", canary)
	n1.releases("v2", ", canary: {share: 50%}")
	held(true, "a larger share")
	if _, err := n1.Restart(t.Context(), theApp); err == nil {
		t.Error("it restarts only the canary")
	}
	n1.rollsBackApp(0)
	held(false, "a drop")
	if _, err := n1.Promote(t.Context(), theApp); err == nil {
		t.Error("it promotes what was dropped")
	}
	n1.did(n1.Rollback(t.Context(), api.RevisionRequest{}))
	held(true, "the rollback of a drop")
	n1.did(n1.Promote(t.Context(), theApp))
	n1.applies(n1.folder)
	held(false, "a promotion")
	n1.proves()
	n1.releases("v3", canary)
	held(true, "the next version")
	n1.did(n1.Promote(t.Context(), theApp))
	n1.proves()
	n1.did(n1.Rollback(t.Context(), api.RevisionRequest{}))
	c.runsApp("v2")
	held(false, "a rollback")
}

func TestARollbackToTheFormerGoodVersionWaitsAtNoCanary(t *testing.T) {
	const canary = ", canary: {share: 10%}"
	for name, rollBack := range map[string]func(n *node, number int64){
		"all":         func(n *node, _ int64) { n.did(n.Rollback(t.Context(), api.RevisionRequest{})) },
		"one service": func(n *node, number int64) { n.rollsBackApp(number) },
	} {
		t.Run(name, func(t *testing.T) {
			c, n1, _, _ := three(t)
			n1.releases("v1", canary)
			n1.did(n1.Promote(t.Context(), theApp))
			n1.proves()
			n1.releases("v2", canary)
			n1.releases("v1", canary) // which drops the canary
			dropped := n1.Number()
			n1.releases("v3", canary)
			n1.did(n1.Promote(t.Context(), theApp))
			n1.proves()
			rollBack(n1, dropped)
			c.runsApp("v1")
			if n1.app().Held {
				t.Error("v3 keeps most of the traffic")
			}
		})
	}
}

func TestNoReleaseIsMadeBesideANodeThatWouldPassOverIt(t *testing.T) {
	_, n1, n2, _ := three(t)
	n2.old = true
	if _, err := n1.Restart(t.Context(), theApp); err == nil || !strings.Contains(err.Error(), "first upgrade n2,") {
		t.Error(err)
	}
}
