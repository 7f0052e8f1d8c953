package e2e

import (
	"crypto/rand"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"
)

func TestSelfCheckKeepsItsDescriptors(t *testing.T) {
	const limit, crowd = 200, 250
	h := prepare(t, plan{config: oneAddress + `dns: {listen: "front:53", forward: {example: 198.51.100.14}}`})
	for _, n := range h.nodes {
		n.drover.FileLimit = limit
	}
	h.start()
	h.settle()
	h.web.ListenPacket("udp", ":53") // it answers nothing, so each query keeps a socket
	old := h.holder(front)
	dial := func(network string, ip netip.Addr, port uint16) net.Conn {
		conn, err := h.client.Dial(patiently(t), network, netip.AddrPortFrom(ip, port).String())
		must(t, err)
		t.Cleanup(func() { conn.Close() })
		return conn
	}
	queries := &dns.Conn{Conn: dial("udp", front, 53)}
	press := func() {
		for range crowd {
			must(t, queries.WriteMsg(new(dns.Msg).SetQuestion(strings.ToLower(rand.Text())+".example.", dns.TypeA)))
			dial("tcp", front, 53)
			dial("tcp", old.IP(), 7642)
		}
	}
	unmoved := h.pin()
	press()
	time.Sleep(aWhile)
	unmoved()
	if status := old.cli("status"); strings.Contains(status+old.log(), "self-check") {
		t.Fatalf("the self-check has suffered:\n%s", status)
	}

	press()
	must(t, unix.Kill(old.workers()[0], pause))
	h.holder(front, h.except(old)...)
}
