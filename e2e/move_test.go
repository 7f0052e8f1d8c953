package e2e

import (
	"errors"
	"net/netip"
	"strings"
	"syscall"
	"testing"
	"time"

	"drover/internal/api"
	"drover/internal/lab/traffic"
)

// eachFamily runs a test on a dual-stack cluster, once for each of its IPs.
func eachFamily(t *testing.T, config string, test func(t *testing.T, h *herd, ip netip.Addr)) {
	for name, ip := range map[string]netip.Addr{"IPv4": front, "IPv6": front6} {
		t.Run(name, func(t *testing.T) { test(t, running(t, config), ip) })
	}
}

func TestMoveKeepsConnections(t *testing.T) {
	eachFamily(t, dualStack, func(_ *testing.T, h *herd, ip netip.Addr) {
		old, next, _ := h.roles()
		remote, _ := h.remote()
		near, far := h.from(h.client, ip), h.from(remote, ip)
		noneLost := h.load(near, far)

		h.move(next)
		h.holder(ip, next)
		h.servedThrough(next, near)
		h.servedThrough(next, far)
		next.awaitStatus("the old holder as draining", func(s api.Status) bool {
			draining := s.Addresses[0].Draining
			return len(draining) == 1 && draining[0].Node == old.Name && draining[0].Connections >= 2*heldStreams
		})
		noneLost()

		old.awaitRelease(ip)
		next.awaitStatus("the end of the drain", func(s api.Status) bool { return len(s.Addresses[0].Draining) == 0 })
	})
}

func TestMoveKeepsConnectionsFromTheNodesThemselves(t *testing.T) {
	eachFamily(t, dualStack, func(_ *testing.T, h *herd, ip netip.Addr) {
		_, next, _ := h.roles()
		var clients []traffic.Client
		for _, n := range h.nodes {
			clients = append(clients, h.from(n.Host, ip))
		}
		noneLost := h.load(clients...)
		h.move(next)
		for _, c := range clients {
			h.servedThrough(next, c)
		}
		noneLost()
	})
}

func TestSecondMoveWhileTheFirstStillDrains(t *testing.T) {
	for name, back := range map[string]bool{"onward": false, "back": true} {
		t.Run(name, func(t *testing.T) {
			eachFamily(t, dualStack, func(_ *testing.T, h *herd, ip netip.Addr) {
				a, b, last := h.roles()
				if back {
					last = a
				}
				client := h.from(h.client, ip)
				noneFailed, viaA := h.probe(client), h.hold(client)
				h.move(b)
				h.servedThrough(b, client)
				viaB := h.hold(client)
				h.move(last)
				h.servedThrough(last, client)
				viaLast := h.hold(client)

				viaB()
				b.awaitRelease(ip)
				viaA()
				viaLast()
				noneFailed()
			})
		})
	}
}

func TestMoveKeepsConnectionsToAServerThatIsNotDrovers(t *testing.T) {
	eachFamily(t, `addresses: {front: {ip: [198.51.100.100, "2001:db8::100"]}}`, func(_ *testing.T, h *herd, ip netip.Addr) {
		h.serveOnNodes(80)
		old, next, _ := h.roles()
		client := h.from(h.client, ip)
		h.spreadOver(client, old.Name)
		noneLost := h.load(client)
		h.move(next)
		h.spreadOver(client, next.Name)
		noneLost()
		old.awaitRelease(ip)
	})
}

func TestDrainTimeoutResetsWhatIsLeft(t *testing.T) {
	eachFamily(t, "drain_timeout: 2s\n"+dualStack, func(t *testing.T, h *herd, ip netip.Addr) {
		old, next, _ := h.roles()
		h.serve(old.Host, 8080)
		silent := map[string]*traffic.Stream{
			"the balancer":                 h.stream(h.from(h.client, ip)),
			"the balancer on its own host": h.stream(h.from(old.Host, ip)),
			"another server":               h.stream(h.fromTo(h.client, ip, 8080)),
		}
		h.move(next)
		for name, s := range silent {
			// A socket that is aborted on the client's own host reports that.
			if err := s.Wait(); !errors.Is(err, syscall.ECONNRESET) && !errors.Is(err, syscall.ECONNABORTED) {
				t.Errorf("a client of %s got %v, want a reset", name, err)
			}
		}
		old.awaitRelease(ip)
	})
}

func TestMoveWithoutATargetPicksAStandby(t *testing.T) {
	h := running(t, oneAddress)
	old, standby, _ := h.roles()
	standby.cli("move", "front")
	h.successor(old)
}

func TestImpossibleMoveIsRefusedWithItsReason(t *testing.T) {
	h := running(t, oneAddress)
	holder, dead, _ := h.roles()
	dead.PowerOff()
	holder.awaitState(dead, api.NodeDown)
	unnoticed := h.calm()
	for named, args := range map[string][]string{
		"nowhere": {"move", "front", "nowhere"},
		"nothing": {"move", "nothing"},
		dead.Name: {"move", "front", dead.Name},
	} {
		if said := holder.refuses(args...); !strings.Contains(said, named) {
			t.Errorf("%v: the error %q does not name %s", args, said, named)
		}
	}
	unnoticed()
}

func TestMoveKeepsConnectionsFromPodsOnTheNodes(t *testing.T) {
	h := running(t, oneAddress)
	old, next, third := h.roles()
	noneLost := h.load(h.from(h.addPod(old, 0), front), h.from(h.addPod(next, 1), front), h.from(h.addPod(third, 2), front))
	h.move(next)
	time.Sleep(aWhile)
	noneLost()
}

func TestMoveKeepsConnectionsToAContainerBehindNAT(t *testing.T) {
	h := prepare(t, plan{config: "addresses: {front: 198.51.100.100}"})
	for i, n := range h.nodes {
		pod := h.addPod(n, i)
		h.serve(pod, 8080)
		n.Nft(`table ip published { chain in { type nat hook prerouting priority dstnat;
			fib daddr type local tcp dport 80 dnat to ` + pod.IP().String() + `:8080; }; }`)
	}
	h.start()
	h.settle()
	old, next, _ := h.roles()
	noneBroke := h.hold(h.from(h.client, front))
	h.move(next)
	time.Sleep(aWhile)
	noneBroke()
	old.awaitRelease(front)
}
