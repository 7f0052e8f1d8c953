package e2e

import (
	"bytes"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	"drover/internal/lab"
	"drover/internal/lab/labtest"
	"drover/internal/lab/traffic"
)

const (
	// A client waits out several retransmissions: only loss counts, not delay.
	clientTimeout = 20 * time.Second
	probeEvery    = 25 * time.Millisecond
	pingEvery     = 50 * time.Millisecond
	heldStreams   = 5
)

// serve starts a backend, on all the host's addresses, for the rest of the test.
func (h *herd) serve(host *labtest.Host, port uint16) *traffic.Backend {
	h.t.Helper()
	backend, err := traffic.Serve(host.Host, fmt.Sprint(":", port))
	must(h.t, err)
	h.t.Cleanup(backend.Close)
	return backend
}

// serveOnNodes starts a backend on every node.
func (h *herd) serveOnNodes(port uint16) map[*node]*traffic.Backend {
	h.t.Helper()
	backends := map[*node]*traffic.Backend{}
	for _, n := range h.nodes {
		backends[n] = h.serve(n.Host, port)
	}
	return backends
}

// remote adds a client behind a router, and returns both.
func (h *herd) remote() (client, router *labtest.Host) {
	h.t.Helper()
	far := h.AddLAN("203.0.113.0/24", "2001:db8:1::/64")
	return h.AddHostOn(far, "remote"), h.AddRouter("router", h.LAN, far)
}

// from is a client of port 80.
func (h *herd) from(host *labtest.Host, to netip.Addr) traffic.Client { return h.fromTo(host, to, 80) }

func (h *herd) fromTo(host *labtest.Host, to netip.Addr, port uint16) traffic.Client {
	return traffic.Client{From: host.Host, To: netip.AddrPortFrom(to, port), Timeout: clientTimeout}
}

// served waits until the client gets an answer.
func (h *herd) served(c traffic.Client) traffic.Answer {
	h.t.Helper()
	answer, err := c.Await(patiently(h.t))
	must(h.t, err)
	return answer
}

// servedThrough waits until the client gets an answer through n's balancer.
func (h *herd) servedThrough(n *node, c traffic.Client) {
	h.t.Helper()
	labtest.Eventually(h.t, fmt.Sprintf("%s to reach %s through %s", c.From, c.To, n), func() bool {
		peer := h.served(c).Peer
		return peer == n.IP() || peer == n.IP6()
	})
}

// spreadOver waits until a run of requests reaches exactly these backends.
func (h *herd) spreadOver(c traffic.Client, backends ...string) {
	h.t.Helper()
	slices.Sort(backends)
	labtest.Eventually(h.t, fmt.Sprintf("%s to reach exactly %v at %s", c.From, backends, c.To), func() bool {
		seen := map[string]bool{}
		for range 20 {
			seen[h.served(c).Backend] = true
		}
		return slices.Equal(slices.Sorted(maps.Keys(seen)), backends)
	})
}

// stream opens a silent stream for the rest of the test.
func (h *herd) stream(c traffic.Client) *traffic.Stream {
	h.t.Helper()
	h.served(c)
	s, err := c.Stream()
	must(h.t, err)
	h.t.Cleanup(s.Close)
	return s
}

// hold keeps streams busy from each client. The function it returns ends them,
// and fails the test if any broke.
func (h *herd) hold(clients ...traffic.Client) (noneBroke func()) {
	h.t.Helper()
	var all []*traffic.Held
	for _, c := range clients {
		h.served(c)
		held, err := c.Hold(heldStreams, pingEvery)
		must(h.t, err)
		h.t.Cleanup(func() { held.Release() })
		all = append(all, held)
	}
	return func() {
		h.t.Helper()
		time.Sleep(5 * pingEvery) // let the streams meet the state that the test has made
		for _, held := range all {
			if broken := held.Release(); len(broken) > 0 {
				h.t.Errorf("%d of %d held connections broke; the first: %v", len(broken), heldStreams, broken[0])
			}
		}
	}
}

// probe keeps making requests from each client. The function it returns ends
// that, and fails the test if any request failed.
func (h *herd) probe(clients ...traffic.Client) (noneFailed func()) {
	h.t.Helper()
	var probes []*traffic.Probe
	for _, c := range clients {
		h.served(c)
		p := c.Probe(probeEvery)
		h.t.Cleanup(func() { p.Stop() })
		probes = append(probes, p)
	}
	return func() {
		h.t.Helper()
		for i, p := range probes {
			if r := p.Stop(); len(r.Failures) > 0 {
				h.t.Errorf("%d of %d requests from %s failed; the first: %v", len(r.Failures), r.Tried(), clients[i].From, r.Failures[0])
			}
		}
	}
}

// load is hold and probe together.
func (h *herd) load(clients ...traffic.Client) (noneLost func()) {
	h.t.Helper()
	noneBroke, noneFailed := h.hold(clients...), h.probe(clients...)
	return func() { h.t.Helper(); noneBroke(); noneFailed() }
}

// pin notes who holds front. The function it returns fails the test if another
// host has claimed the address since, however briefly.
func (h *herd) pin() (unmoved func()) {
	h.t.Helper()
	holder := h.holder(front)
	claims := h.claims(front)
	return func() {
		h.t.Helper()
		for _, f := range claims.Frames() {
			if !holder.Sent(f) {
				h.t.Fatalf("%s claimed %s at %s, while %s held it", f.Source(), front, f.Time.Format(time.StampMilli), holder)
			}
		}
		h.holder(front, holder)
	}
}

// calm is pin, and load from the client: a test of something that must go unnoticed.
func (h *herd) calm() (unnoticed func()) {
	h.t.Helper()
	unmoved, noneLost := h.pin(), h.load(h.from(h.client, front))
	return func() { h.t.Helper(); noneLost(); unmoved() }
}

// claims records the announcements of ip that the whole LAN hears.
func (h *herd) claims(ip netip.Addr) *lab.Capture {
	h.t.Helper()
	return h.observer.Capture(func(f lab.Frame) bool { return f.Claimed() == ip && f.Destination()[0]&1 == 1 })
}

// trustCache makes a host keep its neighbours for ten minutes without asking, as
// routers do. Only an announcement then leads it to a new holder.
func trustCache(host *labtest.Host) {
	for _, family := range []string{"ipv4", "ipv6"} {
		host.Sysctl("net/"+family+"/neigh/eth0/base_reachable_time_ms", "1200000")
		host.Sysctl("net/"+family+"/neigh/eth0/delay_first_probe_time", "600")
	}
}

// awaitCache waits until the host's neighbour cache has n's MAC for ip.
func (h *herd) awaitCache(host *labtest.Host, ip netip.Addr, n *node) {
	h.t.Helper()
	labtest.Eventually(h.t, fmt.Sprintf("%s to find %s at %s", host, ip, n), func() bool {
		return bytes.Equal(host.Neighbour(ip), n.MAC())
	})
}
