package e2e

import (
	"context"
	"fmt"
	"net/netip"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/miekg/dns"

	"drover/internal/lab/labtest"
)

// outsideIP is the resolver's answer to everything.
const outsideIP = "203.0.113.200"

// resolver starts a slow name server at $WEB, whose answers cannot be cached.
func (h *herd) resolver() {
	server := &dns.Server{PacketConn: h.web.ListenPacket("udp", ":8080"), Handler: dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
		time.Sleep(50 * time.Millisecond)
		reply := new(dns.Msg).SetReply(query)
		if rr, err := dns.NewRR(query.Question[0].Name + " 0 A " + outsideIP); err == nil {
			reply.Answer = []dns.RR{rr}
		}
		_ = w.WriteMsg(reply)
	})}
	go func() { _ = server.ActivateAndServe() }() // until its socket closes
}

// dig returns what the real dig prints, also if it gets no answer.
func (h *herd) dig(from *labtest.Host, at netip.Addr, args ...string) string {
	h.t.Helper()
	labtest.Need(h.t, "dig")
	args = append([]string{"-r", "@" + at.String(), "+tries=1", "+timeout=1"}, args...)
	out, _ := from.Host.Run(exec.CommandContext(patiently(h.t), "dig", args...))
	return strings.TrimSpace(out)
}

// awaitDig waits until dig +short prints want.
func (h *herd) awaitDig(from *labtest.Host, at netip.Addr, want string, args ...string) {
	h.t.Helper()
	labtest.Eventually(h.t, fmt.Sprintf("dig @%s %v on %s to print %s", at, args, from, want), func() bool {
		return h.dig(from, at, append(args, "+short")...) == want
	})
}

// query keeps the client asking for an own name and a forwarded one, by UDP and
// TCP, and never repeats a query. The function it returns ends that, and fails
// the test if any got no answer.
func (h *herd) query(servers ...netip.Addr) (noneLost func()) {
	h.t.Helper()
	ctx, stop := context.WithCancel(h.t.Context())
	var (
		clients       sync.WaitGroup
		asked, missed atomic.Int64
		first         atomic.Pointer[string]
	)
	h.t.Cleanup(clients.Wait)
	for _, server := range servers {
		h.awaitDig(h.client, server, outsideIP, "example.org")
		for _, network := range []string{"udp", "tcp"} {
			for _, name := range []string{"api.lab.example.", "example.org."} {
				clients.Go(func() {
					for ; ctx.Err() == nil; time.Sleep(5 * time.Millisecond) {
						asked.Add(1)
						if err := h.ask(network, server, name); err != nil {
							missed.Add(1)
							first.CompareAndSwap(nil, new(fmt.Sprintf("%s by %s at %s: %v", name, network, server, err)))
						}
					}
				})
			}
		}
	}
	return func() {
		h.t.Helper()
		stop()
		clients.Wait()
		h.t.Logf("%d of %d queries were lost", missed.Load(), asked.Load())
		if missed.Load() > 0 {
			h.t.Errorf("the first: %s", *first.Load())
		}
	}
}

func (h *herd) ask(network string, server netip.Addr, name string) error {
	ctx, cancel := context.WithTimeout(context.Background(), clientTimeout)
	defer cancel()
	conn, err := h.client.Dial(ctx, network, netip.AddrPortFrom(server, 53).String())
	if err != nil {
		return err
	}
	defer conn.Close()
	client := dns.Client{Timeout: clientTimeout}
	reply, _, err := client.ExchangeWithConn(new(dns.Msg).SetQuestion(name, dns.TypeA), &dns.Conn{Conn: conn})
	if err == nil && len(reply.Answer) != 1 {
		err = fmt.Errorf("the reply is %v", reply)
	}
	return err
}
