package e2e

import (
	"errors"
	"net/netip"
	"os"
	"testing"
	"time"

	"drover/internal/lab/labtest"
)

// onNodes balances over a backend on each node, as in front of API servers.
const onNodes = `
addresses: {front: 198.51.100.100}
balancers:
  web:
    listen: front:80
    backends: [{nodes: all, port: 8080}]
    check: {http: /readyz, interval: 200ms, timeout: 2s}
`

func TestBackendsThatFailForEveryoneMoveNothing(t *testing.T) {
	h := running(t, `
addresses: {front: 198.51.100.100}
balancers:
  web: {listen: "front:80", backends: ["$WEB"], check: {http: /readyz, interval: 200ms}}
`)
	unmoved := h.pin()
	for _, lasts := range []time.Duration{300 * time.Millisecond, time.Second, aWhile} {
		h.backend.SetReady(false)
		time.Sleep(lasts)
		h.backend.Close()
		time.Sleep(lasts)
		h.backend = h.serve(h.web, 8080)
		h.served(h.from(h.client, front))
	}
	h.settle()
	unmoved()
}

func TestHolderCutOffFromTheBackendsLosesTheAddressOnce(t *testing.T) {
	h := running(t, oneAddress)
	old := h.holder(front)
	h.Partition(hostsOf(old), []*labtest.Host{h.web})
	h.successor(old)

	unnoticed := h.calm()
	time.Sleep(aWhile)
	h.Heal()
	h.settle()
	time.Sleep(aWhile)
	unnoticed()
}

func TestBackendsRestartInTurnWithoutAFailedRequest(t *testing.T) {
	h := prepare(t, plan{config: onNodes})
	backends := h.serveOnNodes(8080)
	h.start()
	h.settle()
	client := h.from(h.client, front)
	h.spreadOver(client, "n1", "n2", "n3")

	unmoved, noneLost := h.pin(), h.load(client)
	for _, n := range h.nodes {
		rest := h.except(n)
		backends[n].SetReady(false)
		h.spreadOver(client, rest[0].Name, rest[1].Name)
		must(t, backends[n].Stop(patiently(t), 0)) // its streams go on
		h.serve(n.Host, 8080)
		h.spreadOver(client, "n1", "n2", "n3")
	}
	noneLost()
	unmoved()
}

func TestUnreachableBackendHasItsStreamsCut(t *testing.T) {
	h := running(t, oneAddress)
	silent := h.stream(h.from(h.client, front))
	h.web.Block()
	if err := silent.Wait(); errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("the client was left hanging: %v", err)
	}
}

func TestBalancerOnLoopbackNeedsNoFloatingAddress(t *testing.T) {
	h := prepare(t, plan{config: `
balancers:
  api: {listen: "127.0.0.1:7443", backends: [{nodes: all, port: 6443}]}
`})
	h.serveOnNodes(6443)
	h.start()
	loopback := netip.MustParseAddr("127.0.0.1")
	for _, n := range h.nodes {
		h.spreadOver(h.fromTo(n.Host, loopback, 7443), "n1", "n2", "n3")
	}
	h.nodes[0].PowerOff()
	h.spreadOver(h.fromTo(h.nodes[1].Host, loopback, 7443), "n2", "n3")
}
