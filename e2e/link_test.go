package e2e

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"drover/internal/api"
	"drover/internal/lab"
	"drover/internal/lab/labtest"
)

// unnumbered gives each node an eth1 on another LAN with no address but its link-local
// one, and returns a host there.
func (h *herd) unnumbered() *labtest.Host {
	far := h.AddLAN("203.0.113.0/24", "2001:db8:1::/64")
	for _, n := range h.nodes {
		n.Connect(far)
		n.Run("ip", "address", "flush", "dev", "eth1", "scope", "global")
	}
	return h.AddHostOn(far, "outside")
}

func TestAddressWithAPrefixLengthNeedsNoOtherOnItsInterface(t *testing.T) {
	h := prepare(t, plan{size: 2, config: `addresses:
  front: {ip: [203.0.113.100/24, 203.0.113.101/24, "2001:db8:1::100/64"], interface: eth1}` + webBalancer})
	outside := h.unnumbered()
	trustCache(outside)
	h.start()
	holder := h.settle().Addresses[0].Holder
	old := h.nodes[slices.IndexFunc(h.nodes, func(n *node) bool { return n.Name == holder })]
	next := h.except(old)[0]
	v4, v6 := h.from(outside, netip.MustParseAddr("203.0.113.101")), h.from(outside, netip.MustParseAddr("2001:db8:1::100"))

	noneLost := h.load(v4, v6)
	next.cli("move", "front", next.Name)
	h.servedThrough(next, v4)
	h.servedThrough(next, v6)
	noneLost()
	h.settle()

	next.PowerOff()
	h.servedThrough(old, v4)
	h.servedThrough(old, v6)
	if i := slices.IndexFunc(old.eventsAbout("front"), func(e api.Event) bool { return strings.Contains(e.Message, "as this node does not hold it") }); i >= 0 {
		t.Error(old.eventsAbout("front")[i].Message)
	}
	old.stop()
	if routes := old.Run("sh", "-c", "ip -4 route; ip -6 route"); strings.Contains(routes, "203.0.113.") || strings.Contains(routes, "2001:db8:1:") {
		t.Errorf("left after the stop:\n%s", routes)
	}
}

func TestAddressWhoseAnswersGoAstrayIsReported(t *testing.T) {
	h := prepare(t, plan{size: 1, config: `addresses:
  bare: {ip: 203.0.113.100, interface: eth1}
  twice: {ip: 198.51.100.100, interface: eth2}`})
	h.unnumbered()
	only := h.nodes[0]
	only.Run("sh", "-ec", "ip link add eth2 type veth peer name far; ip link set eth2 up; ip link set far up; ip address add 198.51.100.90/24 dev eth2")
	h.start()
	h.warns(only, "no route to the neighbours of 203.0.113.100 on eth1")
	h.warns(only, "has 198.51.100.100 on eth2, but answers 198.51.100.0/24 by way of eth0")
}

func TestOneLinkLocalIPIsTheGatewayOfTwoLinks(t *testing.T) {
	gateway := netip.MustParseAddr("fe80::1")
	h := prepare(t, plan{size: 2, config: `addresses:
  lan0: {ip: "fe80::1/64", interface: eth0}
  lan1: {ip: "fe80::1", interface: eth1}`})
	far := h.AddLAN("203.0.113.0/24", "2001:db8:1::/64")
	for _, n := range h.nodes {
		n.Connect(far)
	}
	askers := []*labtest.Host{h.observer, h.AddHostOn(far, "outside")}
	heldBy := func(holders ...*node) {
		t.Helper()
		for i, want := range holders {
			labtest.Eventually(t, fmt.Sprintf("%s alone to answer on link %d", want.Name, i), func() bool {
				hosts, err := askers[i].Solicit(gateway)
				return err == nil && slices.Equal(hosts, []*lab.Host{want.Host.Host})
			})
		}
	}
	h.start()
	a, b := h.nodes[0], h.nodes[1]
	give := func(name string, to *node) {
		t.Helper()
		if !slices.ContainsFunc(h.settle().Addresses, func(s api.Address) bool { return s.Name == name && s.Holder == to.Name }) {
			to.cli("move", name, to.Name)
		}
	}
	give("lan0", a)
	give("lan1", a)
	heldBy(a, a)
	give("lan1", b)
	heldBy(a, b)
	a.PowerOff()
	heldBy(b, b)
}
