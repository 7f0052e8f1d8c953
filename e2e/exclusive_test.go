package e2e

import (
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"drover/internal/api"
	"drover/internal/lab"
	"drover/internal/lab/exclusive"
	"drover/internal/lab/labtest"
)

const exclusiveFront = `addresses:
  front:
    ip: 198.51.100.100
    exclusive: true
    on_master: [/bin/sh, -c, 'echo $DROVER_FENCE >>$DIR/fences']` + webBalancer

// neverTwice fails the test if two nodes ever have front at once.
func (h *herd) neverTwice() {
	var hosts []*lab.Host
	for _, n := range h.nodes {
		hosts = append(hosts, n.Host.Host)
	}
	overlap := exclusive.Watch(hosts, front)
	h.t.Cleanup(func() {
		if err := overlap(); err != nil {
			h.t.Error(err)
		}
	})
}

// awaitVoters waits until the node names the voters of front's lease, and a holder.
func (n *node) awaitVoters(voters ...string) {
	n.t.Helper()
	n.awaitStatus("a holder under the voters "+strings.Join(voters, ", "), func(s api.Status) bool {
		return len(s.Addresses) > 0 && slices.Equal(s.Addresses[0].Voters, voters) && s.Addresses[0].Holder != ""
	})
}

// fenceAbove waits until the latest hook has had a higher fencing number, and returns it.
func (h *herd) fenceAbove(last int) (fence int) {
	h.t.Helper()
	labtest.Eventually(h.t, "a fencing number above "+strconv.Itoa(last), func() bool {
		for number := range strings.FieldsSeq(h.read("fences")) {
			fence, _ = strconv.Atoi(number)
		}
		return fence > last
	})
	return fence
}

func TestExclusiveAddressIsNeverOnTwoMachines(t *testing.T) {
	t.Parallel()
	trial, err := exclusive.Start(labtest.New(t).Lab, binary())
	must(t, err)
	t.Cleanup(trial.Close)
	for _, fault := range []string{"move", "partition", "deaf", "freeze", "kill", "power-cut-leader"} {
		outage, err := trial.Deal(t.Context(), fault, 0)
		if err != nil {
			t.Fatalf("%s: %v", fault, err)
		}
		t.Logf("%s: no answer for %s", fault, outage)
	}
}

func TestExclusiveAddressNeedsAMajorityAndItsNumberOutlastsARestore(t *testing.T) {
	h := stored(t, plan{config: oneAddress})
	h.settle()
	n := h.nodes[0]
	snapshot := filepath.Join(h.Dir(), "snapshot")
	h.neverTwice()
	next := h.file(h.render(exclusiveFront))
	says(t, n.cli("plan", next), "becomes exclusive")
	n.cli("apply", next)
	n.awaitVoters("n1", "n2", "n3")
	n.cli("store", "snapshot", snapshot)
	fence := h.fenceAbove(0)

	holder, standby, third := h.roles()
	stream := h.stream(h.from(h.client, front))
	h.move(standby)
	fence = h.fenceAbove(fence)
	if stream.Ping() == nil {
		t.Error("a connection has outlasted the move")
	}

	holder.PowerOff()
	standby.awaitState(holder, api.NodeDown)
	says(t, standby.cli("whatif", third.Name), "address front has no holder", "no majority")
	third.PowerOff()
	standby.awaitRelease(front)
	standby.awaitWarning("no-majority", standby)
	says(t, standby.cli("status"), "no majority of the voters can be reached; missing: ")
	says(t, standby.cli("events"), "no majority of the voters has renewed its lease")

	standby.cli("store", "restore", snapshot, "--yes")
	standby.awaitVoters(standby.Name)
	h.servedThrough(standby, h.from(h.client, front))
	h.fenceAbove(fence)
}

func TestExclusiveAddressFollowsTheOnlyVoteOfTwoNodes(t *testing.T) {
	h := stored(t, plan{config: exclusiveFront, size: 2})
	h.neverTwice()
	voter := h.withRole(h.awaitStore(1, 1), api.StoreVoter)[0]
	other := h.except(voter)[0]
	voter.awaitVoters(voter.Name)
	h.settle()
	h.warns(voter, "witness")
	voter.cli("drain", voter.Name)
	voter.PowerOff()
	other.awaitVoters(other.Name)
	h.servedThrough(other, h.from(h.client, front))
}

func TestWitnessVotesAndDoesNothingElse(t *testing.T) {
	h := stored(t, plan{config: "witness: n3\n" + exclusiveFront + `
  local: {listen: ":81", backends: [{nodes: all, port: 8080}]}
services:
  each: {replicas: all, command: [/bin/sleep, "1000"]}
`})
	h.neverTwice()
	h.serveOnNodes(8080)
	machines, witness := h.nodes[:2], h.nodes[2]
	witness.awaitVoters("n1", "n2", "n3")
	witness.awaitUnfit(witness, "it is a witness")
	witness.awaitStatus("a replica on each machine", func(s api.Status) bool {
		return len(s.ServicesOn("n1")) == 1 && len(s.ServicesOn("n2")) == 1
	})
	if on := witness.status().ServicesOn(witness.Name); len(on) > 0 {
		t.Errorf("the witness runs %v", on)
	}
	h.spreadOver(h.fromTo(h.client, machines[0].IP(), 81), "n1", "n2")
	if _, err := h.fromTo(h.client, witness.IP(), 81).Get(); err == nil {
		t.Error("the witness balances")
	}

	h.settle(machines...)
	holder := h.holder(front, machines...)
	holder.PowerOff()
	h.successor(holder, witness)
}
