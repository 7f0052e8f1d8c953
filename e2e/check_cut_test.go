package e2e

import (
	"errors"
	"syscall"
	"testing"

	"drover/internal/lab/labtest"
	"drover/internal/lab/traffic"
)

// onlyIfReady is an address whose drains would outlast any test.
const onlyIfReady = `
drain_timeout: 1h
addresses:
  front:
    ip: [198.51.100.100, "2001:db8::100"]
    check: {http: "http://127.0.0.1:10254/readyz", interval: 200ms, timeout: 2s}
    `

func TestFailedCheckEndsTheHoldersConnections(t *testing.T) {
	for name, c := range map[string]struct {
		more    string
		planned bool
	}{
		"in a failover":   {},
		"in a release":    {more: "when_all_fail: release"},
		"with vrrp":       {more: "vrrp: {id: 60, multicast: true}"},
		"while it drains": {planned: true},
	} {
		t.Run(name, func(t *testing.T) {
			h := prepare(t, plan{size: 2, config: onlyIfReady + c.more + webBalancer})
			servers := h.serveOnNodes(10254)
			h.start()
			h.settle()
			old := h.holder(front)
			streams := map[string]*traffic.Stream{
				"the balancer":                 h.stream(h.from(h.client, front)),
				"the balancer on its own host": h.stream(h.from(old.Host, front)),
				"a local server":               h.stream(h.fromTo(h.client, front, 10254)),
				"a local server by IPv6":       h.stream(h.fromTo(h.client, front6, 10254)),
			}
			if c.planned {
				h.move(h.except(old)[0])
				must(t, streams["a local server"].Ping())
			}
			servers[old].SetReady(false)
			h.successor(old)
			old.awaitRelease(front)
			for name, s := range streams {
				// A socket that is aborted on the client's own host reports that.
				if err := s.Wait(); !errors.Is(err, syscall.ECONNRESET) && !errors.Is(err, syscall.ECONNABORTED) {
					t.Errorf("a client of %s got %v, want a reset", name, err)
				}
			}
		})
	}
}

func TestReleasedAddressReachesNoContainer(t *testing.T) {
	h := prepare(t, plan{size: 1, config: onlyIfReady + "when_all_fail: release"})
	n := h.nodes[0]
	server, pod := h.serve(n.Host, 10254), h.addPod(n, 0)
	h.serve(pod, 8080)
	n.Nft(`table ip published { chain in { type nat hook prerouting priority dstnat;
		fib daddr type local tcp dport 80 dnat to ` + pod.IP().String() + `:8080; }; }`)
	trustCache(h.client)
	h.start()
	h.settle()
	client := h.from(h.client, front)
	client.Timeout = aWhile
	stream := h.stream(client)
	server.SetReady(false)
	n.awaitRelease(front)
	labtest.Eventually(t, "the container to be out of reach", func() bool { return stream.Ping() != nil })
}

func TestAddressThatKeepalivedTakesFromAFailedNodeLeavesNoConnection(t *testing.T) {
	h := prepare(t, plan{size: 1, config: `
drain_timeout: 1h
addresses:
  front:
    ip: 198.51.100.100
    check: {http: "http://127.0.0.1:10254/readyz", interval: 200ms, timeout: 2s}
    vrrp: {id: 60, multicast: true, password: sesame}`})
	n := h.nodes[0]
	server := h.serve(n.Host, 10254)
	h.start()
	h.holder(front)
	h.keepalived(h.web, 50)
	stream := h.stream(h.fromTo(h.client, front, 10254))
	server.SetReady(false)
	h.heldBy(h.web)
	n.awaitRelease(front)
	if stream.Ping() == nil {
		t.Error("the failed node still answers")
	}
}
