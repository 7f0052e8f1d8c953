package e2e

import (
	"syscall"
	"testing"
	"time"

	"drover/internal/api"
)

func TestDrainedNodeHoldsNothingUntilItIsResumed(t *testing.T) {
	h := running(t, "addresses: {front: {ip: 198.51.100.100, prefer: [n1]}}"+webBalancer)
	n1, n2 := h.nodes[0], h.nodes[1]
	client := h.from(h.client, front)
	h.servedThrough(n1, client)
	noneFailed, noneBroke := h.probe(client), h.hold(client)

	n2.cli("drain", "n1")
	h.successor(n1)
	n2.awaitState(n1, api.NodeDraining)
	noneBroke()
	n2.awaitState(n1, api.NodeDrained)

	unmoved := h.pin()
	n1.stop()
	n1.start()
	n1.awaitState(n1, api.NodeDrained) // a drain outlasts a restart
	time.Sleep(2 * aWhile)
	unmoved()

	n2.cli("resume", "n1")
	h.servedThrough(n1, client)
	noneFailed()
}

func TestStopHandsOverAndWaitsForConnections(t *testing.T) {
	h := running(t, dualStack)
	old := h.holder(front)
	noneLost := h.load(h.from(h.client, front), h.from(h.client, front6))

	must(t, old.drover.Keeper.Signal(syscall.SIGTERM))
	h.successor(old)
	time.Sleep(time.Second)
	noneLost()

	must(t, old.drover.Keeper.Wait(patiently(t)))
	wantNothingLeft(t, old)
}

func TestStopOfTheLastNodeIsPrompt(t *testing.T) {
	h := prepare(t, plan{config: "drain_timeout: 10m\n" + oneAddress})
	lone := h.nodes[0]
	lone.start()
	h.stream(h.from(h.client, front))
	lone.stop()
	wantNothingLeft(t, lone)
}

func TestRollingRestartFailsNoRequest(t *testing.T) {
	h := running(t, oneAddress)
	noneFailed := h.probe(h.from(h.client, front))
	for _, n := range h.nodes {
		n.cli("drain", n.Name)
		n.awaitState(n, api.NodeDrained)
		n.stop()
		n.start()
		n.awaitStatus("anything", func(api.Status) bool { return true })
		n.cli("resume", n.Name)
		h.settle()
	}
	noneFailed()
}

// wantNothingLeft checks a node on which drover has stopped cleanly.
func wantNothingLeft(t *testing.T, n *node) {
	t.Helper()
	if n.Has(front) || n.Has(front6) {
		t.Errorf("%s still has %v", n, n.Addresses())
	}
	if pids, err := n.PIDs(); err != nil || len(pids) > 0 {
		t.Errorf("%s still runs the processes %v (error: %v)", n, pids, err)
	}
	if rules := n.Run("nft", "list", "ruleset"); rules != "" {
		t.Errorf("%s still has rules:\n%s", n, rules)
	}
}
