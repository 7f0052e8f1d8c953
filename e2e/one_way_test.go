package e2e

import (
	"fmt"
	"net/netip"
	"sync/atomic"
	"testing"
	"time"

	"drover/internal/lab/labtest"
)

// collect counts the datagrams that reach a host's port 4729, and never answers.
func collect(host *labtest.Host, count *atomic.Int64) {
	conn := host.ListenPacket("udp", ":4729")
	go func() {
		for buf := make([]byte, 64); ; {
			n, _, err := conn.ReadFrom(buf)
			if err != nil {
				return
			}
			if n > 0 { // a check is empty
				count.Add(1)
			}
		}
	}()
}

func TestFlowThatNeverPausesFollowsItsBackends(t *testing.T) {
	const config = `
addresses: {front: 198.51.100.100}
balancers:
  %s: {listen: "front:4729", mode: udp, path: %s, backends: [%s], check: {udp: true, interval: 200ms}}
`
	for _, path := range []string{"proxy", "kernel"} {
		t.Run(path, func(t *testing.T) {
			h := kernelHerd(t, plan{size: 1, config: oneAddress})
			spare := h.AddHost("spare")
			var atMain, atSpare atomic.Int64
			collect(spare, &atSpare)
			onlySpare := fmt.Sprintf("%q", netip.AddrPortFrom(spare.IP(), 4729))
			both := fmt.Sprintf(`"%s:4729", {address: %s, backup: true}`, h.web.IP(), onlySpare)
			must(t, h.nodes[0].drover.Configure(h.render(fmt.Sprintf(config, "flows", path, both))))
			h.start()
			h.settle()
			h.awaitBackends("flows", "up", 1)
			h.awaitBackends("flows", "unreachable", 1)

			exporter, err := h.client.Dial(t.Context(), "udp", netip.AddrPortFrom(front, 4729).String())
			must(t, err)
			defer exporter.Close()
			arrives := func(where string, count *atomic.Int64) {
				t.Helper()
				count.Store(0)
				labtest.Eventually(t, "the flow to reach "+where, func() bool {
					_, _ = exporter.Write([]byte("record")) // an earlier one may have been refused
					time.Sleep(10 * time.Millisecond)
					return count.Load() >= 20
				})
			}
			arrives("the backup", &atSpare)
			collect(h.web, &atMain)
			arrives("the main backend", &atMain)
			h.reload(fmt.Sprintf(config, "renamed", path, onlySpare))
			arrives("the backend of the port's new balancer", &atSpare)
		})
	}
}
