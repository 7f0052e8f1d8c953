package e2e

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"drover/internal/lab"
	"drover/internal/lab/labtest"
)

// deafen loses all frames towards n, while its carrier stays and it can send.
func (h *herd) deafen(n *node) {
	// The cuts take time, so the one that starts an election comes last.
	holder := h.holder(front)
	order := append([]*labtest.Host{h.web, h.client, h.observer}, hostsOf(h.except(n, holder)...)...)
	if holder != n {
		order = append(order, holder.Host)
	}
	for _, from := range order {
		h.Cut(from, n.Host)
	}
}

func TestPausedHolderLeavesOneHolderAndRightCaches(t *testing.T) {
	for i, blocked := range []bool{false, true, true} {
		t.Run(fmt.Sprintf("n%d, port blocked: %t", i+1, blocked), func(t *testing.T) {
			h := running(t, oneAddress)
			remote, router := h.remote()
			paused := h.nodes[i]
			if h.holder(front) != paused {
				h.move(paused)
				h.settle()
			}
			for _, host := range []*labtest.Host{h.client, router} {
				trustCache(host)
			}
			h.servedThrough(paused, h.from(h.client, front))
			h.servedThrough(paused, h.from(remote, front))

			must(t, paused.drover.SignalAll(pause))
			if blocked {
				paused.Block()
			}
			h.successor(paused)
			paused.Unblock()
			must(t, paused.drover.SignalAll(resume))

			h.settle()
			holder := h.holder(front)
			h.awaitCache(h.client, front, holder)
			h.awaitCache(router, front, holder)
			h.servedThrough(holder, h.from(remote, front))
		})
	}
}

func TestDeafStandbyPullsNoClientAway(t *testing.T) {
	h := running(t, oneAddress)
	holder, deaf, _ := h.roles()
	unnoticed := h.calm()
	h.deafen(deaf)
	h.warns(holder, deaf.Name)
	time.Sleep(aWhile)
	h.Heal()
	h.settle()
	unnoticed()
}

func TestDeafHolderLosesTheAddress(t *testing.T) {
	h := running(t, oneAddress)
	deaf := h.holder(front)
	h.deafen(deaf)
	h.successor(deaf)
	h.Heal()
	h.settle()
	h.servedThrough(h.holder(front), h.from(h.client, front))
}

func TestThirdNodeVouchesForAHolderThatAStandbyCannotHear(t *testing.T) {
	h := running(t, oneAddress)
	holder := h.holder(front)
	unnoticed := h.calm()
	for _, standby := range h.except(holder) {
		h.Cut(holder.Host, standby.Host)
		time.Sleep(aWhile)
		h.Heal()
		h.settle()
	}
	unnoticed()
}

func TestFilteredPortMovesNothing(t *testing.T) {
	const heartbeats, gossip = "udp dport 7640", "meta l4proto {tcp, udp} th dport 7641"
	for name, c := range map[string]struct {
		match      string
		everywhere bool
		noticed    time.Duration // by when the loss would have had its effect
	}{
		"heartbeats to a standby": {heartbeats, false, aWhile},
		"all heartbeats":          {heartbeats, true, aWhile},
		"all gossip":              {gossip, true, 10 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			h := running(t, oneAddress)
			holder, standby, _ := h.roles()
			unnoticed := h.calm()
			for _, n := range h.nodes {
				if c.everywhere || n == standby {
					n.Nft("table inet filter { chain input { type filter hook input priority 0; " + c.match + " drop; }; }")
				}
			}
			time.Sleep(c.noticed)
			unnoticed()
			if c.match == heartbeats {
				h.warns(standby, "heartbeat", "7640")
			}

			holder.PowerOff()
			h.successor(holder)
		})
	}
}

func TestNodeBehindALateForwardingPortAnnouncesNothing(t *testing.T) {
	h := running(t, oneAddress)
	_, late, _ := h.roles()
	unnoticed := h.calm()
	for _, block := range []func(){func() { h.deafen(late) }, late.Block} {
		late.PowerOff()
		block()
		late.PowerOn()
		late.start()
		time.Sleep(2 * aWhile) // well past the wait of a starting node
		late.Unblock()
		h.Heal()
		h.settle()
	}
	unnoticed()
}

func TestFlappingStandbyGoesUnnoticed(t *testing.T) {
	h := running(t, oneAddress)
	_, standby, _ := h.roles()
	unnoticed := h.calm()
	for i := range 20 {
		standby.Unplug()
		time.Sleep(time.Duration(i%5) * 200 * time.Millisecond) // shorter and longer than down_after
		standby.Plug()
		time.Sleep(50 * time.Millisecond)
	}
	h.settle()
	unnoticed()
}

func TestUnpluggedHolderLetsGoAndTakesNothingBack(t *testing.T) {
	h := running(t, oneAddress)
	old := h.holder(front)
	old.Unplug()
	old.RemoveAddress(old.IP()) // as a DHCP client does
	old.awaitRelease(front)
	h.successor(old)

	unnoticed := h.calm()
	old.Plug()
	old.AddAddress(old.IP().String() + "/24")
	h.settle()
	unnoticed()

	h.move(old)
	if first := old.Addresses()[0]; first != old.IP() {
		t.Errorf("the first address of %s is %s, which others take for its own", old, first)
	}
}

// The link is back before the old holder has counted its peers as dead for long.
func TestHolderWhoseLinkBlinkedTakesNothingBack(t *testing.T) {
	h := running(t, dualStack)
	trustCache(h.client)
	for _, carrier := range []bool{false, true} {
		old := h.holder(front)
		cut, mend := old.Unplug, old.Plug
		if carrier {
			cut, mend = old.Block, old.Unblock
		}
		h.stream(h.from(h.client, front)) // what it sends on this must draw no client either
		cut()
		var next *node
		labtest.Eventually(t, "a successor", func() bool {
			for _, n := range h.except(old) {
				if n.Has(front) {
					next = n
				}
			}
			return next != nil
		})
		h.awaitCache(h.client, front, next)
		claims := h.observer.Capture(func(f lab.Frame) bool { return old.Sent(f) && (f.Claimed() == front || f.Claimed() == front6) })
		noneBroke := h.hold(h.from(h.client, front))
		mend()
		h.settle()
		h.holder(front, next)
		noneBroke()
		if frames := claims.Frames(); len(frames) > 0 {
			t.Fatalf("%s claimed %s after its link was back (carrier kept: %t)", old, frames[0].Claimed(), carrier)
		}
	}
}

func TestHealedPartitionLeavesTheSeniorHolderInEveryCache(t *testing.T) {
	h := running(t, dualStack)
	senior, b, c := h.roles()
	across := h.AddHost("across")
	trustCache(h.client)
	trustCache(across)

	h.Partition([]*labtest.Host{senior.Host, h.client}, []*labtest.Host{b.Host, c.Host, across})
	for _, ip := range []netip.Addr{front, front6} {
		h.servedThrough(senior, h.from(h.client, ip))
		if peer := h.served(h.from(across, ip)).Peer; peer == senior.IP() {
			t.Fatal("the partition leaks")
		}
	}
	if got := h.answering(front); len(got) > 2 {
		t.Errorf("%s hold the address; want one on each side", strings.Join(got, ", "))
	}

	h.Heal()
	for _, ip := range []netip.Addr{front, front6} {
		h.holder(ip, senior)
		h.awaitCache(h.client, ip, senior)
		h.awaitCache(across, ip, senior)
	}
	h.settle()
}
