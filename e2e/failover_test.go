package e2e

import (
	"errors"
	"slices"
	"syscall"
	"testing"
	"time"

	"drover/internal/api"
	"drover/internal/lab/labtest"
)

func TestPowerOffMovesTheAddress(t *testing.T) {
	h := running(t, oneAddress)
	old := h.holder(front)
	trustCache(h.client)
	silent := h.stream(h.from(h.client, front))

	old.PowerOff()
	next := h.successor(old)

	if err := silent.Ping(); !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("a client of the dead node got %v when it next sent; want a reset", err)
	}
	next.awaitState(old, api.NodeDown)
	if status := h.settle(h.except(old)...); status.Addresses[0].Holder != next.Name || status.Addresses[0].Reason == "" {
		t.Errorf("status says %+v; want %s, with a reason", status.Addresses[0], next)
	}
	if len(next.eventsAbout("front")) == 0 {
		t.Errorf("%s has no event about the takeover", next)
	}
}

// From eight nodes on, heartbeats are read in batches and members' ARP broadcasts not at all.
func TestALargeClusterMovesTheAddress(t *testing.T) {
	h := prepare(t, plan{size: 8, config: oneAddress})
	h.start()
	h.settle()
	trustCache(h.client)
	noneLost := h.load(h.from(h.client, front))
	old := h.except(h.holder(front))[0]
	h.move(old)
	h.served(h.from(h.client, front))
	noneLost()
	old.PowerOff()
	h.successor(old)
}

func TestPowerOffWithDefaultSettings(t *testing.T) {
	h := prepare(t, plan{config: oneAddress, defaults: true})
	h.start()
	h.settle()
	old := h.holder(front)
	old.PowerOff()
	h.served(h.from(h.client, front))
	h.holder(front, h.except(old)...)
}

func TestBackendThatDiesWithTheHolderCostsNoRequest(t *testing.T) {
	h := prepare(t, plan{config: `
addresses: {front: 198.51.100.100}
balancers:
  web: {listen: "front:80", backends: [{nodes: all, port: 8080}]}
`})
	h.serveOnNodes(8080)
	h.start()
	h.settle()
	client := h.from(h.client, front)
	h.spreadOver(client, "n1", "n2", "n3")
	old, b, c := h.roles()

	old.PowerOff()
	probe := client.Probe(probeEvery) // from the first moment of the outage
	defer probe.Stop()
	h.spreadOver(client, b.Name, c.Name)
	if r := probe.Stop(); len(r.Failures) > 0 {
		t.Errorf("%d requests failed; the first: %v", len(r.Failures), r.Failures[0])
	}
}

func TestKilledHolderLosesTheAddressWithoutARestart(t *testing.T) {
	h := running(t, dualStack)
	old := h.holder(front)
	old.kill()
	old.awaitRelease(front)
	old.awaitRelease(front6)
	h.holder(front6, h.successor(old))
	labtest.Eventually(t, "the children to die with the keeper", func() bool {
		pids, err := old.PIDs()
		return err == nil && len(pids) == 0
	})
}

func TestStartSweepsAStaleAddressAndNoOther(t *testing.T) {
	h := running(t, oneAddress)
	holder, b, c := h.roles()
	for n, stale := range map[*node]string{b: "198.51.100.100/32", c: "198.51.100.100/24"} {
		n.kill()
		n.AddAddress(stale)
		n.AddAddress("198.51.100.200/24")
		n.start()
		n.awaitRelease(front)
		h.settle()
		h.holder(front, holder)
		if !n.Has(h.LAN.Addr(200)) || !n.Has(n.IP()) {
			t.Errorf("%s is left with %v", n, n.Addresses())
		}
		n.RemoveAddress(h.LAN.Addr(200))
	}
}

func TestFrozenBalancerLosesTheAddress(t *testing.T) {
	h := running(t, oneAddress)
	old := h.holder(front)
	must(t, old.drover.SignalWorkers(pause))
	h.successor(old)

	unnoticed := h.calm()
	must(t, old.drover.SignalAll(resume))
	h.settle()
	unnoticed()
}

func TestFrozenKeeperLosesTheAddress(t *testing.T) {
	h := running(t, oneAddress)
	old := h.holder(front)
	must(t, old.drover.Keeper.Signal(pause))
	old.awaitRelease(front)
	h.successor(old)
}

func TestCrashedWorkerIsReplaced(t *testing.T) {
	h := prepare(t, plan{config: oneAddress, size: 1})
	h.start()
	h.settle()
	n := h.nodes[0]
	before := n.workers()
	must(t, n.drover.SignalWorkers(syscall.SIGKILL))
	labtest.Eventually(t, "a new worker", func() bool {
		now := n.workers()
		return len(now) == 1 && !slices.Equal(now, before)
	})
	h.servedThrough(n, h.from(h.client, front))
}

func TestReturningHolderTakesNothingBack(t *testing.T) {
	h := running(t, oneAddress)
	old := h.holder(front)
	old.PowerOff()
	h.successor(old)

	unnoticed := h.calm()
	old.PowerOn()
	old.start()
	h.settle()
	time.Sleep(aWhile)
	unnoticed()
}

func TestRestartingStandbysGoesUnnoticed(t *testing.T) {
	h := running(t, oneAddress)
	unnoticed := h.calm()
	for _, n := range h.except(h.holder(front)) {
		for _, end := range []func(){n.stop, n.kill} {
			end()
			n.start()
			h.settle()
		}
	}
	unnoticed()
}

func TestLastOfThreeServes(t *testing.T) {
	t.Run("one after the other", func(t *testing.T) {
		h := running(t, oneAddress)
		first := h.holder(front)
		first.PowerOff()
		second := h.successor(first)
		second.PowerOff()
		h.successor(first, second)
	})
	t.Run("both at once", func(t *testing.T) {
		h := running(t, oneAddress)
		holder, standby, _ := h.roles()
		standby.PowerOff()
		holder.PowerOff()
		h.successor(holder, standby)
	})
}

func TestAConnectionThatWaitsForARPGoesOnWhenItsNodeTakesTheAddress(t *testing.T) {
	h := prepare(t, plan{size: 2, config: oneAddress})
	h.start()
	h.settle()
	old := h.holder(front)
	next := h.except(old)[0]
	next.Sysctl("net/ipv4/neigh/eth0/mcast_solicit", "100") // so that it waits however slow the failover is
	next.Run("ip", "neighbour", "flush", "to", front.String())
	old.PowerOff()
	conn, err := next.Dial(patiently(t), "tcp", front.String()+":80")
	must(t, err)
	conn.Close()
}
