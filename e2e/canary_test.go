package e2e

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"drover/internal/api"
	"drover/internal/lab/labtest"
)

// answerDatagrams is a replica's UDP side.
func answerDatagrams(role string) {
	conn, err := net.ListenPacket("udp", ":"+os.Getenv("LISTEN"))
	for buffer := make([]byte, 64); err == nil; {
		var from net.Addr
		if _, from, err = conn.ReadFrom(buffer); err == nil {
			_, err = conn.WriteTo([]byte(role), from)
		}
	}
}

func canaryConfig(role string) string {
	return `addresses: {front: 198.51.100.100}
balancers:
  http: {listen: "front:80", mode: http, routes: [{path: /, backends: [{service: web}]}]}
  least: {listen: "front:81", balance: least-connections, backends: [{service: web}]}
  kernel: {listen: "front:82", path: kernel, backends: [{service: web}]}
  udp: {listen: "front:83", mode: udp, backends: [{service: web}]}
services: {web: {replicas: 2, min_ready: 1s, canary: {share: 10%}, ` + program(role) + "}}"
}

// A question returns the version of the replica that answers it.
type question func() (string, error)

// keptAlive asks over connections that last.
func (h *herd) keptAlive(port int) question {
	transport := &http.Transport{DialContext: h.client.Dial, MaxIdleConnsPerHost: 1000}
	h.t.Cleanup(transport.CloseIdleConnections)
	client := http.Client{Transport: transport, Timeout: time.Minute}
	return func() (string, error) {
		response, err := client.Get(urlOf("http", front, port))
		if err != nil {
			return "", err
		}
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		version, _, _ := strings.Cut(string(body), " ")
		if response.StatusCode != http.StatusOK {
			err = fmt.Errorf("%s", response.Status)
		}
		return version, err
	}
}

func (h *herd) afresh(port uint16) question {
	client := h.fromTo(h.client, front, port)
	client.Timeout = time.Minute
	return func() (string, error) {
		answer, err := client.Get()
		return answer.Backend, err
	}
}

func (h *herd) byDatagram(port uint16) question {
	return func() (string, error) {
		conn, err := h.client.Dial(context.Background(), "udp", netip.AddrPortFrom(front, port).String())
		if err != nil {
			return "", err
		}
		h.t.Cleanup(func() { conn.Close() }) // so that no later session has its port
		buffer, size := make([]byte, 64), 0
		for range 20 {
			_ = conn.SetDeadline(time.Now().Add(3 * time.Second))
			_, _ = conn.Write([]byte("?")) // the read tells
			if size, err = conn.Read(buffer); err == nil {
				break
			}
		}
		return string(buffer[:size]), err
	}
}

// poll asks from many clients while more says so, and counts the answers. None may fail.
func poll(t *testing.T, ask question, clients int, more func() bool) map[string]int {
	var mu sync.Mutex
	var asking sync.WaitGroup
	counts := map[string]int{}
	for range clients {
		asking.Go(func() {
			for more() {
				version, err := ask()
				if err != nil {
					t.Errorf("a request failed: %v", err)
					return
				}
				mu.Lock()
				counts[version]++
				mu.Unlock()
			}
		})
	}
	asking.Wait()
	return counts
}

func times(count int) func() bool {
	var asked atomic.Int64
	return func() bool { return asked.Add(1) <= int64(count) }
}

// underLoad does something while requests go through every TCP path.
func (h *herd) underLoad(do func()) {
	var over atomic.Bool
	var load sync.WaitGroup
	defer load.Wait()
	defer over.Store(true)
	for _, ask := range []question{h.keptAlive(80), h.afresh(81), h.afresh(82)} {
		load.Go(func() { h.t.Log("under load:", poll(h.t, ask, 8, func() bool { return !over.Load() })) })
	}
	do()
}

// withCanary returns a cluster that has v2 as the canary of v1.
func withCanary(t *testing.T) (*herd, api.Service) {
	h := scheduling(t, canaryConfig("v1"))
	n1 := h.nodes[0]
	good := n1.awaitService("web", "good", func(s api.Service) bool { return s.Good == s.Version })
	says(t, n1.waits("apply", "--wait", h.file(h.render(canaryConfig("v2")))), "takes 10% of the traffic")
	for _, ask := range []question{h.keptAlive(80), h.afresh(81), h.afresh(82), h.byDatagram(83)} {
		labtest.Eventually(t, "the canary to answer", func() bool { return poll(t, ask, 10, times(20))["v2"] > 0 })
	}
	return h, good
}

func TestCanaryTakesItsShareAndIsPromoted(t *testing.T) {
	h, _ := withCanary(t)
	n2 := h.nodes[1]
	says(t, n2.cli("status"), "canary")
	for _, b := range n2.status().Balancers {
		if b.Name == "kernel" {
			t.Logf("the kernel balancer's path is %s %s", b.Path, b.PathReason)
		}
	}
	share := func(name string, ask question, count int) {
		counts := poll(t, ask, 200, times(count))
		t.Logf("%s: %v", name, counts)
		if counts["v2"] < count*9/100 || counts["v2"] > count*11/100 || counts["v1"]+counts["v2"] != count {
			t.Errorf("%s: of %d, the versions got %v", name, count, counts)
		}
	}
	share("http", h.keptAlive(80), 10000)
	share("least-connections", h.afresh(81), 1000)
	share("kernel", h.afresh(82), 1000)
	share("udp", h.byDatagram(83), 1000)

	h.underLoad(func() { says(t, n2.waits("promote", "web"), "2 of 2 replicas run version") })
	if counts := poll(t, h.keptAlive(80), 20, times(100)); counts["v2"] != 100 {
		t.Errorf("after the promotion: %v", counts)
	}
}

func TestCanaryIsDropped(t *testing.T) {
	h, good := withCanary(t)
	n2 := h.nodes[1]
	h.underLoad(func() {
		says(t, n2.waits("rollback", "--service", "web", "--wait"), "2 of 2 replicas run version "+good.Version)
	})
	if now := n2.status().Services[0]; fresh(good, now) != 0 || len(now.Replicas) != 2 {
		t.Errorf("the canary led from %+v to %+v", good, now)
	}
	if counts := poll(t, h.keptAlive(80), 20, times(100)); counts["v1"] != 100 {
		t.Errorf("after the drop: %v", counts)
	}
	says(t, n2.refuses("promote", "web"), "no canary to promote")
}
