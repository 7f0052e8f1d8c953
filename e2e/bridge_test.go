package e2e

import (
	"net/netip"
	"os"
	"testing"

	"drover/internal/lab/labtest"
)

// addBridgedPod adds a host behind a bridge of n's, with br_netfilter on, as the bridge plug-in of CNI leaves it.
func (h *herd) addBridgedPod(n *node) *labtest.Host {
	if _, err := os.Stat("/proc/sys/net/bridge"); err != nil {
		h.t.Skip("the kernel has not loaded br_netfilter")
	}
	network := h.AddLAN("10.244.0.0/24", "fd00:244::/64")
	port := n.Connect(network)
	n.Run("ip", "address", "flush", "dev", port.Name)
	n.Run("ip", "link", "add", "cni0", "up", "type", "bridge")
	n.Run("ip", "link", "set", port.Name, "master", "cni0")
	n.Run("ip", "address", "add", "10.244.0.1/24", "dev", "cni0")
	n.Run("ip", "address", "add", "fd00:244::1/64", "dev", "cni0", "nodad")
	n.Sysctl("net/bridge/bridge-nf-call-iptables", "1")
	n.Sysctl("net/bridge/bridge-nf-call-ip6tables", "1")
	pod := h.AddHostOn(network, "pod")
	pod.Run("ip", "route", "add", "default", "via", "10.244.0.1")
	pod.Run("ip", "route", "add", "default", "via", "fd00:244::1")
	return pod
}

// Without its balancer, a pod would reach the server of its own node, and no other.
func TestAPodBehindABridgeReachesASharedPortOnTheHolder(t *testing.T) {
	h := sharing(t)
	holder := h.holder(front)
	pod := h.addBridgedPod(holder)
	holder.Nft(`table ip proxy { chain services { type nat hook prerouting priority dstnat;
		ip daddr 10.96.0.1 tcp dport 443 dnat to 198.51.100.100:6443; }; }`)
	balanced := func() {
		h.spreadOver(h.api(pod), "n1", "n2", "n3")
		h.spreadOver(h.fromTo(pod, front6, 6443), "n1", "n2", "n3")
		h.spreadOver(h.fromTo(pod, netip.MustParseAddr("10.96.0.1"), 443), "n1", "n2", "n3")
	}
	balanced()
	noneFailed := h.probe(h.api(pod))
	holder.cli("upgrade")
	noneFailed()
	balanced()
	if got := h.served(h.fromTo(pod, holder.IP(), 6443)); got.Peer != pod.IP() {
		t.Errorf("the node's own address led to %s by way of %s", got.Backend, got.Peer)
	}
}
