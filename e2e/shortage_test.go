package e2e

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"

	"drover/internal/api"
	"drover/internal/lab/labtest"
	"drover/internal/notice"
)

func TestUDPSessionsLeavePortsForChecksAndForwarding(t *testing.T) {
	h := prepare(t, plan{size: 1, config: `
balancers:
  names: {listen: ":5353", mode: udp, backends: ["198.51.100.12:53"], check: {interval: 100ms}}
dns: {listen: ":53", forward: {".": [198.51.100.12]}}
`})
	h.nameServer(h.web)
	n := h.nodes[0]
	n.Sysctl("net/ipv4/ip_local_port_range", "40000 40099")
	h.start()
	h.awaitBackends("names", "up", 1)
	ask := func(port uint16, name string, patience time.Duration) bool {
		conn, err := h.client.Dial(t.Context(), "udp", netip.AddrPortFrom(n.IP(), port).String())
		must(t, err)
		defer conn.Close()
		reply, _, err := (&dns.Client{Timeout: patience}).ExchangeWithConn(new(dns.Msg).SetQuestion(name, dns.TypeTXT), &dns.Conn{Conn: conn})
		return err == nil && reply.Rcode == dns.RcodeSuccess
	}
	for i := range 150 {
		labtest.Eventually(t, "a session to make room", func() bool { return ask(5353, "who.", 200*time.Millisecond) })
		if !ask(53, fmt.Sprintf("n%d.example.", i), labtest.Patience) {
			t.Fatalf("forwarding fails after %d sessions", i)
		}
	}
	if strings.Contains(n.log(), "backend-unreachable") {
		t.Error("the backend was blamed")
	}
}

func TestForwarderThatLacksPortsBlamesNoServer(t *testing.T) {
	h := prepare(t, plan{size: 1, config: `dns: {listen: ":53", forward: {".": [198.51.100.12]}}`})
	h.nameServer(h.web)
	n := h.nodes[0]
	h.start()
	rcode := func(name string) int {
		conn, err := h.client.Dial(t.Context(), "udp", netip.AddrPortFrom(n.IP(), 53).String())
		must(t, err)
		defer conn.Close()
		reply, _, err := new(dns.Client).ExchangeWithConn(new(dns.Msg).SetQuestion(name, dns.TypeTXT), &dns.Conn{Conn: conn})
		if err != nil {
			return -1
		}
		return reply.Rcode
	}
	labtest.Eventually(t, "a name to be forwarded", func() bool { return rcode("first.example.") == dns.RcodeSuccess })
	n.Sysctl("net/ipv4/ip_local_port_range", "20000 20000")
	hog := n.ListenPacket("udp", ":20000")
	for range 5 {
		labtest.Eventually(t, "a query to fail", func() bool { return rcode("other.example.") == dns.RcodeServerFailure })
	}
	n.awaitStatus("the shortage", func(s api.Status) bool {
		return slices.ContainsFunc(s.Warnings, func(w notice.Warning) bool { return w.Code == notice.OutOfPorts })
	})
	must(t, hog.Close())
	labtest.Eventually(t, "forwarding to recover", func() bool { return rcode("other.example.") == dns.RcodeSuccess })
	if strings.Contains(n.log(), "dns-upstream-down") {
		t.Error("the server was blamed")
	}
}
