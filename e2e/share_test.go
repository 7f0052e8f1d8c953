package e2e

import (
	"fmt"
	"net/netip"
	"testing"

	"drover/internal/lab/labtest"
	"drover/internal/lab/traffic"
)

// sharedPort balances port 6443 over servers that have the same port on the
// same nodes, bound to the wildcard address.
const sharedPort = `
addresses: {front: {ip: [198.51.100.100, "2001:db8::100"]}}
balancers:
  api: {listen: "front:6443", backends: [{nodes: all, port: 6443}]}
`

func sharing(t *testing.T) *herd {
	h := prepare(t, plan{config: sharedPort})
	h.serveOnNodes(6443)
	h.start()
	h.settle()
	return h
}

func (h *herd) api(from *labtest.Host) traffic.Client { return h.fromTo(from, front, 6443) }

// wantShared checks that the floating address is balanced over all servers, and
// that each node's own address still reaches its own.
func (h *herd) wantShared() {
	h.t.Helper()
	for _, ip := range []netip.Addr{front, front6} {
		h.spreadOver(h.fromTo(h.client, ip, 6443), "n1", "n2", "n3")
	}
	for _, n := range h.nodes {
		if got := h.served(h.fromTo(h.client, n.IP(), 6443)); got.Backend != n.Name || got.Peer != h.client.IP() {
			h.t.Errorf("the address of %s led to %s, by way of %s", n, got.Backend, got.Peer)
		}
	}
}

func TestPortIsSharedWhicheverStartsFirst(t *testing.T) {
	t.Run("the server", func(t *testing.T) { sharing(t).wantShared() })
	t.Run("drover", func(t *testing.T) {
		h := prepare(t, plan{config: sharedPort})
		h.start()
		h.holder(front)
		h.serveOnNodes(6443)
		h.wantShared()
	})
}

func TestSharedPortIsBalancedEvenly(t *testing.T) {
	h := sharing(t)
	h.wantShared()
	counts := map[string]int{}
	for range 300 {
		counts[h.served(h.api(h.client)).Backend]++
	}
	for _, n := range h.nodes {
		if counts[n.Name] < 90 || counts[n.Name] > 110 {
			t.Fatalf("300 connections went to %v, want about 100 each", counts)
		}
	}
}

func TestFlushedRulesComeBack(t *testing.T) {
	h := sharing(t)
	h.wantShared()
	noneBroke := h.hold(h.api(h.client))
	for _, n := range h.nodes {
		n.Nft("flush ruleset")
	}
	h.wantShared()
	noneBroke()
}

func TestStopRemovesItsRulesAndNoOthers(t *testing.T) {
	h := sharing(t)
	holder := h.holder(front)
	holder.Nft("table inet theirs {}")
	holder.stop()
	holder.Nft("delete table inet theirs") // fails if it is gone
	wantNothingLeft(t, holder)
}

func TestClientsOnAKilledNodeReachTheNewHolder(t *testing.T) {
	h := sharing(t)
	old := h.holder(front)
	h.servedThrough(old, h.api(old.Host))
	old.kill()
	next := h.holder(front, h.except(old)...)
	for _, ip := range []netip.Addr{front, front6} {
		h.servedThrough(next, h.fromTo(old.Host, ip, 6443))
	}
}

// A hairpin is a client that reaches, through the balancer, a backend on its own host.
func TestEveryNodeAndItsPodsReachEveryBackend(t *testing.T) {
	h := prepare(t, plan{config: sharedPort})
	clients := hostsOf(h.nodes...)
	for i, n := range h.nodes {
		clients = append(clients, h.addPod(n, i))
	}
	h.serveOnNodes(6443)
	h.start()
	h.settle()
	for _, from := range clients {
		h.spreadOver(h.api(from), "n1", "n2", "n3")
	}
}

// addPod adds a host on a network of its own, which n routes and masquerades.
func (h *herd) addPod(n *node, number int) *labtest.Host {
	network := h.AddLAN(fmt.Sprintf("10.244.%d.0/24", number), fmt.Sprintf("fd00:%d::/64", number))
	gateway := n.Connect(network)
	n.Sysctl("net/ipv4/ip_forward", "1")
	n.Nft(`table ip cni { chain out { type nat hook postrouting priority srcnat;
		ip saddr 10.244.0.0/16 ip daddr != 10.244.0.0/16 masquerade; }; }`)
	pod := h.AddHostOn(network, "pod-"+n.Name)
	pod.Run("ip", "route", "add", "default", "via", gateway.IP().String())
	return pod
}
