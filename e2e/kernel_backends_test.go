package e2e

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net/netip"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"drover/internal/api"
	"drover/internal/lab/labtest"
	"drover/internal/lab/traffic"
)

func TestKernelPathFollowsItsBackends(t *testing.T) {
	h := kernelHerd(t, plan{size: 1, config: `
addresses: {front: 198.51.100.100}
balancers:
  web:
    listen: ":80"
    path: kernel
    backends: [{address: "$WEB", weight: 3, name: web}, {address: "198.51.100.15:8080", name: other}]
    check: {http: /readyz, interval: 100ms}
  least: {listen: "front:81", path: kernel, balance: least-connections, backends: ["$WEB", "198.51.100.15:8080"]}
  brief: {listen: "front:82", path: kernel, backends: ["$WEB"], timeouts: {idle: 1s}}
`})
	other, n := h.AddHost("other"), h.nodes[0]
	second := h.serve(other, 8080)
	h.start()
	h.settle()
	h.awaitBackends("web", "up", 2)
	client := h.from(h.client, front)
	h.inKernel(client).Close()
	h.inKernel(h.from(h.client, n.IP())).Close()
	labtest.Eventually(t, "weights 3 and 1 to be followed", func() bool {
		seen := map[string]int{}
		for range 40 {
			seen[h.served(client).Backend]++
		}
		return seen["web"] == 30 && seen["other"] == 10
	})
	brief := h.inKernel(h.fromTo(h.client, front, 82))

	t.Log("a drained backend keeps its connection, and gets no more")
	var kept *traffic.Stream
	labtest.Eventually(t, "a connection to other", func() bool {
		h.served(client) // so that a try takes three turns of the four in a round
		if kept = h.inKernel(client); kept.Backend != "other" {
			kept.Close()
		}
		return kept.Backend == "other"
	})
	n.cli("backend", "drain", "web", "other")
	for range 10 {
		if got := h.served(client).Backend; got != "web" {
			t.Fatalf("a new connection reached %s", got)
		}
	}
	must(t, kept.Ping())
	n.awaitPool("web", "the counters", func(p api.PoolStats) bool {
		b := p.Backends[1]
		return b.Connections >= 1 && b.Traffic.Total >= 10 && b.Traffic.BytesIn >= 10*29 && b.Traffic.BytesOut > b.Traffic.BytesIn && p.Clients.Total >= 50
	})
	n.cli("backend", "resume", "web", "other")

	t.Log("a backend that is not ready gets no connections")
	h.backend.SetReady(false)
	h.spreadOver(client, "other")
	h.backend.SetReady(true)
	h.spreadOver(client, "other", "web")

	t.Log("least-connections avoids the backend that has one")
	least := h.fromTo(h.client, front, 81)
	busy := h.inKernel(least).Backend
	labtest.Eventually(t, "the idle backend to be preferred", func() bool {
		for range 5 {
			time.Sleep(20 * time.Millisecond)
			if h.served(least).Backend == busy {
				return false
			}
		}
		return true
	})

	t.Log("a backend that refuses fails no client")
	must(t, second.Stop(patiently(t), 0))
	for range 4 {
		_, err := least.Get()
		must(t, err)
	}

	t.Log("idle connections and those to a dead host are reset, though they send nothing")
	other.PowerOff()
	for _, s := range []*traffic.Stream{brief, kept} {
		if err := s.Wait(); !errors.Is(err, syscall.ECONNRESET) {
			t.Errorf("the connection to %s ended with %v", s.Backend, err)
		}
	}
}

// inKernel opens a stream that the kernel path carries: the first node has no socket for it.
func (h *herd) inKernel(c traffic.Client) (s *traffic.Stream) {
	h.t.Helper()
	labtest.Eventually(h.t, fmt.Sprintf("%s to take the kernel path", c.To), func() bool {
		s = h.stream(c)
		if h.nodes[0].Run("ss", "-Htn", "state", "established", "dst", c.From.IP().String()) != "" {
			s.Close()
			return false
		}
		return true
	})
	return s
}

func TestKernelPathFallsBackAndSaysWhy(t *testing.T) {
	const config = `
addresses: {front: 198.51.100.100}
balancers:
  pages: {listen: "front:81", path: kernel, mode: http, backends: ["$WEB"]}
  picky: {listen: "front:82", path: kernel, backends: ["198.51.100.13:8082"]}
  web: {listen: "front:80", path: kernel, backends: ["$WEB"]}
  router-tls:
    listen: front:443
    path: kernel
    backends: [{scan: 198.51.100.128/25, port: 443}]
    check: {https: /healthz, host: console.apps.lab.example, ca: $DIR/ingress-ca.crt}
`
	h := kernelHerd(t, plan{size: 2})
	labtest.Need(t, "setpriv")
	cert := h.authority("ingress-ca.crt", "console.apps.lab.example")
	h.machine("router", 130).serve(443, &cert)
	h.serve(h.web, 8082)
	h.web.Nft("table ip picky { chain in { type filter hook input priority 0; ip saddr 198.51.100.100 tcp dport 8082 drop; }; }")
	able, unable := h.nodes[0], h.nodes[1]
	for _, n := range h.nodes {
		must(t, n.drover.Configure(h.render(config)))
	}
	able.start()
	h.holder(front, able)
	var err error
	unable.drover.Keeper, err = unable.Host.Host.Start(exec.Command("setpriv", "--bounding-set=-bpf,-sys_admin",
		binary(), "run", "--config", unable.drover.ConfigFile(), "--data", unable.drover.DataDir()))
	must(t, err)
	h.settle()

	able.awaitPath("pages", "proxy", "mode http")
	h.servedThrough(able, h.fromTo(h.client, front, 81))

	t.Log("the backends of a scan are served in the kernel")
	able.awaitPath("router-tls", "kernel", "")
	h.reaches(netip.AddrPortFrom(front, 443), true, "router")
	labtest.Eventually(t, "a request to the router to pass no proxy", func() bool {
		conn, err := h.client.Dial(patiently(t), "tcp", netip.AddrPortFrom(front, 443).String())
		must(t, err)
		defer conn.Close()
		must(t, tls.Client(conn, &tls.Config{InsecureSkipVerify: true}).Handshake())
		return able.Run("ss", "-Htn", "dst", conn.LocalAddr().String()) == ""
	})

	t.Log("a backend that does not answer the floating address fails no client")
	noneFailed := h.probe(h.fromTo(h.client, front, 82))
	able.awaitPath("picky", "proxy", "not packets from 198.51.100.100")
	noneFailed()

	t.Log("copies are taken from no host without the key")
	conn, err := h.client.Dial(patiently(t), "tcp", netip.AddrPortFrom(able.IP(), 7640).String())
	must(t, err)
	defer conn.Close()
	outsider := tls.Client(conn, &tls.Config{InsecureSkipVerify: true, Certificates: []tls.Certificate{cert}})
	if _, err := outsider.Read(make([]byte, 1)); err == nil || !strings.Contains(err.Error(), "remote error") {
		t.Errorf("a client with a foreign certificate read with the error %v", err)
	}

	t.Log("a node that may not load programs serves by the proxy")
	h.warns(able, "n2 takes no copies")
	h.move(unable)
	unable.awaitPath("web", "proxy", "CAP_BPF")
	h.servedThrough(unable, h.from(h.client, front))
}
