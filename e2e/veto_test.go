package e2e

import (
	"syscall"
	"testing"
	"time"

	"drover/internal/lab/labtest"
)

func TestBackendThatSaidNoGetsNoClientFromAnyWorker(t *testing.T) {
	h := kernelHerd(t, plan{size: 1, config: `
addresses: {front: 198.51.100.100}
balancers:
  web: {listen: "front:80", backends: ["$WEB"], check: &role {http: /readyz, port: 8008, interval: 100ms}}
  forwarded: {listen: "front:81", path: kernel, backends: ["$WEB"], check: *role}
`})
	role, n := h.serve(h.web, 8008), h.nodes[0]
	h.start()
	h.settle()
	h.inKernel(h.fromTo(h.client, front, 81)).Close()
	refused := func() bool {
		_, proxied := h.from(h.client, front).Get()
		_, forwarded := h.fromTo(h.client, front, 81).Get()
		return proxied != nil && forwarded != nil
	}
	role.SetReady(false)
	labtest.Eventually(t, "clients to be refused", refused)
	must(t, role.Stop(patiently(t), 0))
	h.awaitBackends("web", "unreachable", 1)
	h.awaitBackends("forwarded", "unreachable", 1)

	must(t, n.drover.SignalWorkers(syscall.SIGKILL))
	labtest.Consistently(t, time.Second, "clients are refused after a crash", refused)
	h.settle()
	n.cli("upgrade")
	labtest.Consistently(t, time.Second, "clients are refused after an upgrade", refused)

	h.serve(h.web, 8008)
	h.served(h.from(h.client, front))
}
