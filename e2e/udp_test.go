package e2e

import (
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"drover/internal/lab/labtest"
)

// nameServer answers every question with a TXT record of its host's name.
func (h *herd) nameServer(host *labtest.Host) net.PacketConn { return h.nameServerOn(host, ":53") }

func (h *herd) nameServerOn(host *labtest.Host, address string) net.PacketConn {
	conn := host.ListenPacket("udp", address)
	server := &dns.Server{PacketConn: conn, Handler: dns.HandlerFunc(func(w dns.ResponseWriter, question *dns.Msg) {
		answer := new(dns.Msg).SetReply(question)
		header := dns.RR_Header{Name: question.Question[0].Name, Rrtype: dns.TypeTXT, Class: dns.ClassINET}
		answer.Answer = append(answer.Answer, &dns.TXT{Hdr: header, Txt: []string{host.Name}})
		_ = w.WriteMsg(answer) // the client reports a loss
	})}
	go func() { _ = server.ActivateAndServe() }() // it ends with its socket
	return conn
}

// dig takes no answer from another address than it asked, and never asks twice.
func TestDigThroughAUDPBalancer(t *testing.T) {
	const config = `
addresses: {front: {ip: [198.51.100.100, "2001:db8::100"]}}
balancers:
  names: {listen: ["front:53", ":5353"], mode: udp, backends: ["%s:53", "[%s]:53"], limits: {connections: %d}}
`
	h := prepare(t, plan{size: 2})
	labtest.Need(t, "dig")
	other := h.AddHost("other")
	h.nameServer(h.web)
	stoppable := h.nameServer(other)
	for _, n := range h.nodes {
		must(t, n.drover.Configure(h.render(fmt.Sprintf(config, h.web.IP(), other.IP6(), 3))))
	}
	h.start()
	h.settle()
	h.awaitBackends("names", "up", 2)
	dig := func(server, port string, want ...string) {
		t.Helper()
		args := []string{"+short", "+notcp", "+tries=1", "+timeout=20", "-p", port, "@" + server}
		for range 6 {
			args = append(args, "who.example", "TXT")
		}
		answers, seen := strings.Fields(h.client.Run("dig", args...)), map[string]bool{}
		for _, answer := range answers {
			seen[strings.Trim(answer, `"`)] = true
		}
		if len(answers) != 6 || !slices.Equal(slices.Sorted(maps.Keys(seen)), want) {
			t.Fatalf("dig @%s -p %s: got %q, want answers from %v", server, port, answers, want)
		}
	}
	everywhere := func(want ...string) {
		t.Helper()
		holder := h.holder(front)
		h.holder(front6, holder)
		for _, ip := range []fmt.Stringer{front, front6} {
			dig(ip.String(), "53", want...)
			dig(ip.String(), "5353", want...)
		}
		dig(holder.IP().String(), "5353", want...)
	}
	everywhere("other", "web")

	h.reload(fmt.Sprintf(config, h.web.IP(), other.IP6(), 100))
	holder := h.holder(front)
	holder.cli("upgrade")
	everywhere("other", "web")

	h.move(h.except(holder)[0])
	must(t, stoppable.Close())
	everywhere("web") // at once: the query that is refused goes on to the other server
	h.awaitBackends("names", "unreachable", 1)
}
