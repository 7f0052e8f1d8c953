package e2e

import (
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"drover/internal/lab"
	"drover/internal/lab/labtest"
)

func TestAddressesSpreadOverTheNodesAndStayPut(t *testing.T) {
	h := running(t, "addresses: {a: 198.51.100.100, b: 198.51.100.101, c: 198.51.100.102}")
	holders := func() (nodes []*node) {
		for i := range uint8(3) {
			nodes = append(nodes, h.holder(h.LAN.Addr(100+i)))
		}
		return nodes
	}
	before := holders()
	if idle := h.except(before...); len(idle) > 0 {
		t.Fatalf("holders are %v, while %v hold nothing", before, idle)
	}

	dead := before[0]
	dead.PowerOff()
	want := append([]*node{h.holder(front, before[1:]...)}, before[1:]...)
	dead.PowerOn()
	dead.start()
	h.settle()
	time.Sleep(aWhile)
	if got := holders(); !slices.Equal(got, want) {
		t.Errorf("holders are %v, want %v", got, want)
	}
}

func TestWhereLimitsWhoHolds(t *testing.T) {
	h := prepare(t, plan{config: `
labels: {n2: {role: edge}}
addresses: {front: {ip: 198.51.100.100, where: {role: edge}}}` + webBalancer})
	n1, n2, n3 := h.nodes[0], h.nodes[1], h.nodes[2]
	n3.drover.Flags = []string{"--label", "role=edge"}
	h.start()
	h.settle(n2, n3)

	first := h.holder(front, n2, n3)
	first.PowerOff()
	h.successor(first, n1).PowerOff()
	labtest.Consistently(t, aWhile, "n1 leaves the address alone", func() bool { return !n1.Has(front) })
}

func TestPreferredNodeGetsTheAddressBackWithoutLoss(t *testing.T) {
	h := running(t, "addresses: {front: {ip: 198.51.100.100, prefer: [n2, n3]}}"+webBalancer)
	n2, n3 := h.nodes[1], h.nodes[2]
	h.holder(front, n2)
	n2.PowerOff()
	h.servedThrough(n3, h.from(h.client, front))

	noneLost := h.load(h.from(h.client, front))
	n2.PowerOn()
	n2.start()
	h.holder(front, n2)
	noneLost()
}

func TestBothFamiliesMoveTogether(t *testing.T) {
	h := running(t, dualStack)
	remote, router := h.remote()
	trustCache(h.client)
	trustCache(router)
	servesAll := func(n *node) {
		for _, ip := range []netip.Addr{front, front6} {
			h.holder(ip, n)
			h.servedThrough(n, h.from(h.client, ip))
			h.servedThrough(n, h.from(remote, ip))
		}
	}
	old := h.holder(front)
	servesAll(old)
	old.PowerOff()
	servesAll(h.successor(old))
}

func TestIPv6AddressWorksThoughTheOldHolderStillHadIt(t *testing.T) {
	h := running(t, `addresses: {front: "2001:db8::100"}`+webBalancer)
	old := h.holder(front6)
	claims := h.claims(front6)
	old.kill() // its address outlives the election, and would fail duplicate detection
	next := h.holder(front6, h.except(old)...)
	h.servedThrough(next, h.from(h.client, front6))

	if out := next.Run("ip", "-6", "address", "show", "to", front6.String()); strings.Contains(out, "tentative") || strings.Contains(out, "dadfailed") {
		t.Errorf("the address is unusable:\n%s", out)
	}
	labtest.Eventually(t, "an advertisement with the Override flag", func() bool {
		return slices.ContainsFunc(claims.Frames(), func(f lab.Frame) bool {
			_, icmp := f.IP()
			return next.Sent(f) && icmp[0] == 136 && icmp[4]&0x20 != 0 // RFC 4861, section 4.4
		})
	})
}

func TestFloatingAddressIsNeverASource(t *testing.T) {
	// These sort before the nodes' own addresses, or match the backend's best.
	low, near := netip.MustParseAddr("198.51.100.5"), netip.MustParseAddr("2001:db8::17")
	h := running(t, `
addresses: {front: {ip: [198.51.100.5, "2001:db8::17"]}}
balancers:
  four: {listen: "front:80", backends: ["$WEB"]}
  six: {listen: "front:81", backends: ["$WEB6"]}
`)
	holder := h.holder(low)
	h.holder(near, holder)
	for name, c := range map[string]struct{ got, want netip.Addr }{
		"balancer, IPv4":      {h.served(h.fromTo(h.client, low, 80)).Peer, holder.IP()},
		"balancer, IPv6":      {h.served(h.fromTo(h.client, low, 81)).Peer, holder.IP6()},
		"other program, IPv4": {h.served(h.fromTo(holder.Host, h.web.IP(), 8080)).Peer, holder.IP()},
		"other program, IPv6": {h.served(h.fromTo(holder.Host, h.web.IP6(), 8080)).Peer, holder.IP6()},
	} {
		if c.got != c.want {
			t.Errorf("%s: the backend saw %s, want %s", name, c.got, c.want)
		}
	}

	holder.kill()
	holder.start() // while the address is still there
	for _, n := range h.settle().Nodes {
		if n.Address == low || n.Address == near {
			t.Errorf("%s takes %s for its own address", n.Name, n.Address)
		}
	}
}

func TestStrangerWithTheAddressIsReportedAndNeverFought(t *testing.T) {
	h := prepare(t, plan{config: oneAddress})
	stranger := h.AddHost("stranger")
	stranger.AddAddress("198.51.100.100/24")
	claims := h.claims(front)
	h.start()

	h.warns(h.nodes[0], stranger.MAC().String())
	time.Sleep(aWhile)
	if i := slices.IndexFunc(claims.Frames(), func(f lab.Frame) bool { return !stranger.Sent(f) }); i >= 0 {
		t.Errorf("%s announced the stranger's address", claims.Frames()[i].Source())
	}
	if got := h.Holders(front); !slices.Equal(got, []*labtest.Host{stranger}) {
		t.Errorf("%v have the address, want only the stranger", got)
	}

	stranger.RemoveAddress(front)
	h.successor()
}

func TestDeletedAddressComesBackWithoutAnElection(t *testing.T) {
	h := running(t, dualStack)
	holder := h.holder(front)
	events := len(holder.eventsAbout("front"))
	unmoved, noneBroke := h.pin(), h.hold(h.from(h.client, front), h.from(h.client, front6))
	for _, ip := range []netip.Addr{front, front6} {
		holder.RemoveAddress(ip)
		labtest.Eventually(t, ip.String()+" to come back", func() bool { return holder.Has(ip) })
	}
	noneBroke()
	unmoved()
	labtest.Eventually(t, "an event about the repair", func() bool { return len(holder.eventsAbout("front")) > events })
}
