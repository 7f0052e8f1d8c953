package e2e

import (
	"fmt"
	"net/netip"
	"slices"
	"syscall"
	"testing"

	"drover/internal/api"
	"drover/internal/lab/labtest"
	"drover/internal/lab/traffic"
)

// kernelCalls balances TCP and UDP on port 90, to an exchange on the host web.
const kernelCalls = `
addresses: {front: {ip: [198.51.100.100, "2001:db8::100"]}}
balancers:
  tcp: {listen: "front:90", path: kernel, backends: ["198.51.100.14:9000", "[2001:db8::14]:9000"], check: {fall: 10}}
  udp: {listen: "front:90", path: kernel, backends: ["198.51.100.14:9000", "[2001:db8::14]:9000"], check: {fall: 10}, mode: udp, timeouts: {idle: 10m}}
`

var callFronts = []netip.AddrPort{netip.AddrPortFrom(front, 90), netip.AddrPortFrom(front6, 90)}

func TestKernelConnectionsSurviveTwoPowerCuts(t *testing.T) {
	h := kernelHerd(t, plan{config: kernelCalls})
	x := h.exchange(9000, h.web)
	remote, _ := h.remote()
	h.start()
	h.settle()
	first, standby, third := h.roles()

	var busy, watches, sessions, local []call
	for family, to := range callFronts {
		for n := range 5 {
			port := uint16(20000 + 10*family + n)
			for _, from := range []*labtest.Host{h.client, remote} { // with the same source ports
				busy = append(busy, x.dialKernel(from, "tcp", port, to))
				watches = append(watches, x.dialKernel(from, "tcp", port+100, to))
				sessions = append(sessions, x.dialKernel(from, "udp", port, to))
			}
		}
		// One of these two becomes the holder.
		local = append(local, x.dialKernel(standby.Host, "tcp", 0, to), x.dialKernel(third.Host, "tcp", 0, to))
	}
	h.converse(busy, false, 1<<20)
	h.converse(sessions, false, 5000) // in fragments

	cut := func(holder *node, standing []call) {
		t.Helper()
		awaitCopies("tcp", len(busy)+len(watches)+len(standing), h.except(holder)...)
		awaitCopies("udp", len(sessions), h.except(holder)...)
		holder.PowerOff()
		done := make(chan struct{})
		go func() { defer close(done); h.converse(watches, true, 100) }()
		h.converse(slices.Concat(busy, standing), false, 100)
		<-done
		for _, host := range []*labtest.Host{h.web, h.client} {
			for _, ip := range []netip.Addr{front, front6} {
				h.awaitCache(host, ip, h.holder(front, h.except(holder)...)) // a lost datagram is not repeated
			}
		}
		h.converse(sessions, true, 100)
	}
	cut(first, local)

	// The node that returns knows nothing, and must be told of flows that are silent.
	second := h.holder(front, standby, third)
	first.PowerOn()
	first.start()
	h.settle()
	h.except(first, second)[0].cli("drain", h.except(first, second)[0].Name)
	cut(second, nil)
	h.holder(front, first)
	first.awaitPool("tcp", "the connections that it has taken over", func(p api.PoolStats) bool {
		return p.Backends[0].Connections+p.Backends[1].Connections >= len(busy)+len(watches)
	})
}

// The nodes are the backends here, and the clients too.
func TestKernelConnectionsOutlastPlannedWork(t *testing.T) {
	const config = `
addresses: {front: {ip: [198.51.100.100, "2001:db8::100"]}}
balancers:
  tcp: {listen: "front:9000", path: %[1]s, backends: [{nodes: all, port: 9000}, "[2001:db8::11]:9000", "[2001:db8::12]:9000"], check: {fall: 10}}
  udp: {listen: "front:90", path: %[1]s, backends: [{nodes: all, port: 9000}, "[2001:db8::11]:9000", "[2001:db8::12]:9000"], check: {fall: 10}, mode: udp, timeouts: {idle: 10m}}
  web: {listen: "front:80", path: %[1]s, backends: [{nodes: all, port: 8080}], check: {fall: 10}}
`
	h := kernelHerd(t, plan{size: 2, config: fmt.Sprintf(config, "kernel")})
	x := h.exchange(9000, hostsOf(h.nodes...)...)
	h.serveOnNodes(8080)
	h.start()
	h.settle()
	h.awaitBackends("tcp", "up", 4)
	h.awaitBackends("udp", "up", 4)
	a := h.holder(front)
	b := h.except(a)[0]
	a.awaitPath("tcp", "kernel", "")
	a.awaitPath("web", "kernel", "no backend has the IP version of the listener [2001:db8::100]:80")

	var streams, sessions []call
	for _, from := range []*labtest.Host{h.client, a.Host, b.Host} {
		for _, ip := range []netip.Addr{front, front6} {
			if from == a.Host && ip.Is6() {
				// Its source is the floating address itself, so the proxy serves it.
				proxied := x.dial(from, "tcp", 0, netip.AddrPortFrom(ip, 9000))
				h.converse([]call{proxied}, false, 100)
				proxied.hangUp()
				continue
			}
			for range h.nodes { // one to each backend
				streams = append(streams, x.dialKernel(from, "tcp", 0, netip.AddrPortFrom(ip, 9000)))
				sessions = append(sessions, x.dialKernel(from, "udp", 0, netip.AddrPortFrom(ip, 90)))
			}
		}
	}
	stillTalk := func(after string) {
		t.Helper()
		t.Log("after", after)
		h.converse(streams, true, 1<<18)
		h.converse(sessions, true, 100)
		h.converse(sessions[:len(sessions)/2], false, 3000) // too large for the link
	}
	stillTalk("the start")
	clients := []traffic.Client{h.from(h.client, front), h.from(a.Host, front), h.from(b.Host, front)}
	noneLost := h.load(clients...)

	awaitCopies("udp", len(sessions), b)
	h.move(b)
	stillTalk("a move")
	noneLost()
	// Hundreds have ended, some with a FIN on each node. One that ends in the very moment of a move may count for longer.
	b.awaitPool("web", "next to no connections", func(p api.PoolStats) bool { return p.Clients.Current < 5 })

	noneLost = h.load(clients...)
	b.cli("upgrade")
	stillTalk("an upgrade")
	h.move(a)
	stillTalk("a move back")
	noneLost()

	must(t, syscall.Kill(a.workers()[0], syscall.SIGKILL))
	h.converse(streams, true, 100)
	streams = append(streams, x.dialKernel(h.client, "tcp", 0, netip.AddrPortFrom(front, 9000)))

	h.reload(fmt.Sprintf(config, "proxy"))
	a.awaitPath("tcp", "proxy", "")
	labtest.Eventually(t, "new connections to leave the kernel path", func() bool { // status may be a moment ahead
		c := x.dial(h.client, "tcp", 0, netip.AddrPortFrom(front, 9000))
		defer c.hangUp()
		return c.source != front
	})
	stillTalk("a reload to the proxy")

	for _, n := range h.nodes {
		if programs(n.Host) == 0 {
			t.Errorf("%s has flows, but no program", n)
		}
		n.kill()
		labtest.Eventually(t, "the programs to leave "+n.Name, func() bool { return programs(n.Host) == 0 })
	}
}
