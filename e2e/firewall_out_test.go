package e2e

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"syscall"
	"testing"
	"time"

	"drover/internal/api"
	"drover/internal/lab/labtest"
	"drover/internal/lab/traffic"
)

// bothWays opens the documented ports, the balanced one and the backend's, for new
// connections only. It starts with a flush.
const bothWays = `flush ruleset
table inet wall {
	chain known {
		ct state established,related accept
		icmpv6 type {nd-neighbor-solicit, nd-neighbor-advert} accept
		ct state invalid drop
		ct state new udp dport 7640-7642 accept
		ct state new tcp dport {80, 8080, 7640-7644} tcp flags syn / syn,ack accept
	}
	chain in { type filter hook input priority filter; policy drop; iif lo accept; jump known; }
	chain out { type filter hook output priority filter; policy drop; oif lo accept; jump known; }
}`

// bothWaysBy is bothWays for a flavour of iptables, and IPv4.
func bothWaysBy(iptables string) func(*node) {
	return func(n *node) {
		labtest.Need(n.t, iptables)
		n.Run("sh", "-ec", strings.ReplaceAll(`ipt -A INPUT -i lo -j ACCEPT; ipt -A OUTPUT -o lo -j ACCEPT
			for chain in INPUT OUTPUT; do
				ipt -A $chain -m conntrack --ctstate ESTABLISHED,RELATED -j ACCEPT
				ipt -A $chain -m conntrack --ctstate INVALID -j DROP
				ipt -A $chain -p udp --dport 7640:7642 -j ACCEPT
				ipt -A $chain -p tcp --syn -m multiport --dports 80,8080,7640:7644 -j ACCEPT
				ipt -P $chain DROP
			done`, "ipt", iptables+" -w"))
	}
}

func bothWaysByNft(n *node) { n.Nft(bothWays) }

// strictly starts a cluster on hosts that also check sources, and take up no connection in its middle.
func strictly(t *testing.T, config string, wall func(*node), flags ...string) *herd {
	h := prepare(t, plan{config: config})
	for _, n := range h.nodes {
		wall(n)
		n.Sysctl("net/ipv4/conf/all/rp_filter", "1")
		n.Sysctl("net/netfilter/nf_conntrack_tcp_loose", "0")
		n.drover.Flags = flags
	}
	h.start()
	h.settle()
	return h
}

func TestMoveKeepsConnectionsBehindAFirewallThatDropsBothWays(t *testing.T) {
	for name, wall := range map[string]func(*node){"nftables": bothWaysByNft, "iptables-legacy": bothWaysBy("iptables-legacy")} {
		t.Run(name, func(t *testing.T) {
			h := strictly(t, dualStack+"\ndrain_timeout: 5m", wall)
			old, next, _ := h.roles()
			clients := []traffic.Client{h.from(h.client, front), h.from(h.client, front6), h.from(old.Host, front), h.from(next.Host, front)}
			noneLost := h.load(clients...)
			h.move(next)
			if name == "nftables" {
				wall(old)
				wall(next)
			}
			for _, c := range clients {
				h.servedThrough(next, c)
			}
			noneLost()
		})
	}
}

func TestYoungConnectionsAreResetThroughAFirewall(t *testing.T) {
	h := strictly(t, `addresses: {front: {ip: [198.51.100.100, "2001:db8::100"]}}`, bothWaysByNft, "--log-level=debug")
	old := h.holder(front)
	// This one is in no list of sockets, however old it gets.
	pod := h.addPod(old, 0)
	pod.Listen("tcp", ":80")
	old.Nft(fmt.Sprintf(`table ip published { chain in { type nat hook prerouting priority dstnat; ip daddr %s dnat to %s; }; }`, front, pod.IP()))
	old.Listen("tcp6", "[::]:80")

	reports := func() (count int) {
		for _, n := range h.except(old) {
			count += strings.Count(n.log(), "told of new connections")
		}
		return count
	}
	var conns []net.Conn
	for _, ip := range []netip.Addr{front, front6} {
		labtest.Eventually(t, "both standbys to hear of a connection", func() bool {
			before := reports()
			conn := h.waiting(h.client, ip)
			for range 200 { // the holder may not have been watching yet
				if reports() == before+2 {
					conns = append(conns, conn)
					return true
				}
				time.Sleep(10 * time.Millisecond)
			}
			return false
		})
	}
	old.PowerOff()
	for _, conn := range conns {
		must(t, conn.SetReadDeadline(time.Now().Add(labtest.Patience)))
		if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, syscall.ECONNRESET) {
			t.Fatalf("to %s: got %v, want a reset", conn.RemoteAddr(), err)
		}
	}
}

func TestStartRestoresASettingThatAKillLeft(t *testing.T) {
	h := running(t, oneAddress+"\ndrain_timeout: 5m")
	old, next, _ := h.roles()
	next.Sysctl("net/ipv4/conf/eth0/accept_local", "1") // its operator's own choice
	settings := func(n *node) string {
		return n.Run("sh", "-c", "cd /proc/sys/net/ipv4/conf/eth0 && grep . accept_local promote_secondaries tag")
	}
	before := map[*node]string{old: settings(old), next: settings(next)}
	h.stream(h.from(h.client, front))
	h.move(next)
	labtest.Eventually(t, "the handover to turn it on", func() bool { return strings.Contains(settings(old), "accept_local:1") })
	for n := range before {
		n.kill()
	}
	for n, want := range before {
		n.start()
		n.awaitState(n, api.NodeUp)
		labtest.Eventually(t, n.Name+" to have its settings back", func() bool { return settings(n) == want })
	}
}
