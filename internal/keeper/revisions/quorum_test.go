package revisions

import (
	"context"
	"strings"
	"testing"

	"drover/internal/api"
	"drover/internal/config"
)

func TestNothingRunsThatIsRefused(t *testing.T) {
	c, n1, n2, n3 := three(t)
	n1.add(mainFile, "# next")
	unfit := map[string]string{"front": "it has no such interface"}

	n3.verdict.Failure = "cannot listen"
	n1.refusesApply(n1.folder, "on n3: cannot listen", "--force")
	n1.hangUp()
	n1.warns("config-refused")

	n1.verdict, n2.verdict, n3.verdict = Verdict{Unfit: unfit}, Verdict{Unfit: unfit}, Verdict{Unfit: unfit}
	n1.refusesApply(n1.folder, "could hold the address front", "on n1, n2, n3: it has no such interface")
	request, err := n1.request()
	c.must(err)
	plan, err := n1.Plan(context.Background(), api.PlanRequest{Bundle: request.Bundle, Offer: request.Offer})
	if err != nil || len(plan.Refusals) != 1 {
		t.Errorf("the plan is %+v, %v", plan, err)
	}

	n2.verdict, c.full = Verdict{}, true
	n1.refusesApply(n1.folder, "full")
	if n1.configured+n2.configured+n3.configured > 0 || len(c.stored) != 1 {
		t.Fatalf("a refused config has run, or made one of %d revisions", len(c.stored))
	}

	n3.verdict.Failure, c.full = "cannot listen", false
	n1.applies(n1.folder, force)
	c.has(mainFile, n1.read(mainFile))
}

func TestARevisionThatFailsOnOneNodeIsUndoneOnAll(t *testing.T) {
	c, n1, _, n3 := three(t)
	n3.refuses = "# next"
	n1.add(mainFile, "# next")
	n1.add("a.html", "next")
	n1.refusesApply(n1.folder, "revision 2 failed", "on n3: its worker")

	n3.refuses = ""
	n1.hangUp()
	c.has(mainFile, n1.read(mainFile))
	c.has("a.html", "a\nnext\n")
}

func TestAStalePlanIsRefused(t *testing.T) {
	c, n1, n2, _ := three(t)
	atFirst := func(r *api.ApplyRequest) { r.Base = new(int64(1)) }
	n1.add(mainFile, "# one")
	n1.applies(n1.folder, atFirst)
	n2.applies(n1.folder, atFirst)
	n2.add(mainFile, "# two")
	if _, err := n2.apply(n2.folder, atFirst); err == nil || !strings.Contains(err.Error(), "stale") {
		t.Errorf("it says %v", err)
	}
	c.has(mainFile, n1.read(mainFile))
}

func TestChangesWithoutAQuorumAreCarriedOrSetAside(t *testing.T) {
	c, n1, n2, n3 := three(t)
	c.quorum = false
	n1.add("a.html", "one")
	n1.applies(n1.folder, local)
	n2.add("b.html", "two")
	n2.hangUp()
	n3.add("a.html", "three")
	n3.start()
	n1.start()
	n1.warns("config-local")

	c.quorum = true
	c.has("a.html", "a\none\n")
	c.has("b.html", "b\ntwo\n")
	n3.start()
	n3.warns("config-conflict")
	shown, err := n3.Show(context.Background(), api.ConfigRequest{Conflict: true, Contents: true})
	if err != nil || string(shown.Contents["a.html"]) != "a\nthree\n" {
		t.Errorf("the conflict has %q, %v", shown.Contents["a.html"], err)
	}
	c.must(n3.Dismiss())
	n3.start()
	n3.warns()
}

func TestAChangeThatAnotherNodeRefusesStaysWhereItWasMade(t *testing.T) {
	c, n1, n2, _ := three(t)
	c.quorum, n2.verdict.Failure = false, "cannot listen"
	n1.add(mainFile, "# urgent")
	n1.applies(n1.folder, local)
	c.quorum = true
	c.settle()
	n1.warns("config-local")
	n2.verdict = Verdict{}
	c.has(mainFile, n1.read(mainFile))
}

func TestALocalConfigUnderAQuorumIsOnlyATrial(t *testing.T) {
	c, n1, n2, _ := three(t)
	trial := c.newFolder("trial", c.first)
	trial.add(mainFile, "# trial")
	n1.applies(trial, local)
	n1.start()
	c.settle()
	if len(c.stored) != 1 || string(n1.runs.Main) != trial.read(mainFile) {
		t.Fatalf("there are %d revisions, and it runs %q", len(c.stored), n1.runs.Main)
	}
	n2.add("a.html", "next")
	n2.hangUp()
	c.has(mainFile, firstMain)
}

func TestANodeStartsOnTheNewestRevisionOfAnyPeer(t *testing.T) {
	c, n1, n2, n3 := three(t)
	n2.stop()
	n3.stop()
	n1.add(mainFile, "# newer")
	n1.hangUp()
	c.quorum = false

	n2.add(mainFile, "# an edit while it was down")
	n2.boot()
	n3.folder = c.newFolder("n3", config.Files{mainFile: c.first[mainFile]})
	n3.boot()
	for _, n := range []*node{n2, n3} {
		if n.runs.Digest() != n1.runs.Digest() {
			t.Errorf("%s begins to serve %q", n.name, n.runs.Main)
		}
	}
	n2.start()
	n2.warns("config-drift")
	n3.warns()
}

func TestASilentNodeIsNoHolderOfAChangedAddress(t *testing.T) {
	c, n1, n2, n3 := three(t)
	unfit := map[string]string{"front": "it has no such interface"}
	n1.verdict, n2.verdict, n3.verdict = Verdict{Silent: true}, Verdict{Unfit: unfit}, Verdict{Unfit: unfit}
	n2.add(mainFile, "# n1 holds the address, and can go on")
	n2.applies(n2.folder)
	c.has(mainFile, n2.read(mainFile))

	n2.write(mainFile, strings.Replace(firstMain, "192.0.2.100", "192.0.20.100", 1))
	n2.refusesApply(n2.folder, "could hold the address front", "on n1: it does not answer")
}

func TestANodeThatHasJustDiedFailsNoApply(t *testing.T) {
	_, n1, _, n3 := three(t)
	n3.stop()
	n1.add(mainFile, "# next")
	applied, err := n1.apply(n1.folder)
	if err != nil || len(applied.Lagging) != 1 || !applied.Lagging[0].Down {
		t.Errorf("it gives %+v, %v", applied, err)
	}
}
