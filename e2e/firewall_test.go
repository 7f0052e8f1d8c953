package e2e

import (
	"net/netip"
	"strings"
	"testing"
	"time"

	"drover/internal/lab/traffic"
)

// firewall opens the documented ports and the balanced one, and nothing else.
// Loading it replaces its own table only, as firewalld does.
const firewall = `
table inet firewall
delete table inet firewall
table inet firewall {
	chain input {
		type filter hook input priority filter; policy drop;
		ct state established,related accept
		iif lo accept
		icmpv6 type {nd-neighbor-solicit, nd-neighbor-advert} accept
		ct state invalid drop
		udp dport 7640-7642 accept
		tcp dport {6443, 7641-7644} accept
	}
	chain forward { type filter hook forward priority filter; policy drop; }
}
`

// kubeProxy has the shape of kube-proxy's rules, with one Service.
const kubeProxy = `
table ip kube-proxy {
	chain services { ip daddr 10.96.0.10 tcp dport 80 meta mark set meta mark | 0x4000 dnat to $WEB; }
	chain prerouting { type nat hook prerouting priority dstnat; jump services; }
	chain output { type nat hook output priority -100; jump services; }
	chain postrouting { type nat hook postrouting priority srcnat; meta mark & 0x4000 != 0 masquerade fully-random; }
}
`

// firewalled starts a cluster that shares a port, on hosts that have both
// rulesets. It also returns them as one file that starts with a flush.
func firewalled(t *testing.T) (h *herd, ruleset string) {
	h = prepare(t, plan{config: sharedPort + "\ndrain_timeout: 5m"}) // loading rules is slow on a busy machine
	ruleset = "flush ruleset" + firewall + strings.Replace(kubeProxy, "$WEB", h.web.IP().String()+":8080", 1)
	for _, n := range h.nodes {
		n.Run("ip", "route", "add", "10.96.0.0/12", "dev", "eth0")
		n.Nft(ruleset)
	}
	h.serveOnNodes(6443)
	h.start()
	h.settle()
	h.wantShared()
	return h, ruleset
}

func TestFailoverBehindADefaultDenyFirewall(t *testing.T) {
	h, _ := firewalled(t)
	old, b, c := h.roles()
	h.spreadOver(h.from(old.Host, netip.MustParseAddr("10.96.0.10")), "web") // the Service still works
	old.PowerOff()
	h.holder(front, b, c)
	h.spreadOver(h.api(h.client), b.Name, c.Name)
}

func TestHandoverAcrossFirewallReloads(t *testing.T) {
	h, ruleset := firewalled(t)
	old, next, _ := h.roles()
	clients := []traffic.Client{h.api(h.client), h.fromTo(h.client, front6, 6443), h.api(old.Host), h.api(next.Host)}
	noneBroke := h.hold(clients...)
	for _, n := range h.nodes {
		n.Nft(ruleset)
	}
	h.wantShared()
	h.settle()

	noneFailed := h.probe(clients...)
	h.move(next)
	for _, n := range h.nodes {
		n.Nft(firewall)
		n.Nft(ruleset)
	}
	h.wantShared()
	noneBroke()
	noneFailed()
}

const closePort80 = `table inet strict { chain in { type filter hook input priority filter; iif != lo tcp dport 80 drop; }; }`

func TestFirewallThatClosesAPortOnTheHolderMovesTheAddress(t *testing.T) {
	h := running(t, oneAddress)
	old := h.holder(front)
	old.Nft(closePort80)
	next := h.successor(old)
	h.warns(next, "port-closed its firewall stops all tcp clients of "+front.String()+":80, by the rule 1 of the chain in in the table inet strict")
	old.Nft("delete table inet strict")
	h.settle()
}

func TestFirewallThatClosesAPortEverywhereMovesNothing(t *testing.T) {
	h := running(t, oneAddress)
	unmoved := h.pin()
	holder := h.holder(front)
	for _, n := range append(h.except(holder), holder) {
		n.Nft(closePort80)
	}
	for _, n := range h.nodes {
		h.nodes[0].awaitUnfit(n, "firewall")
	}
	time.Sleep(7 * time.Second) // longer than the holder bears with it
	unmoved()
}
