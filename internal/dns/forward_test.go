package dns

import (
	"fmt"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/miekg/dns"

	"drover/internal/config"
)

type upstream struct {
	addr    string
	queries atomic.Int64
}

func newUpstream(t *testing.T, handle dns.HandlerFunc) *upstream {
	udp, tcp := listenTwice(t)
	u := &upstream{addr: tcp.Addr().String()}
	counted := dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
		u.queries.Add(1)
		handle(w, query)
	})
	for _, server := range []*dns.Server{{PacketConn: udp, Handler: counted}, {Listener: tcp, Handler: counted}} {
		go func() { _ = server.ActivateAndServe() }() // until its socket closes
	}
	return u
}

func answerWith(data string) dns.HandlerFunc {
	return func(w dns.ResponseWriter, query *dns.Msg) {
		reply := new(dns.Msg).SetReply(query)
		rr, _ := dns.NewRR(query.Question[0].Name + " 300 " + data)
		reply.Answer, reply.Authoritative = []dns.RR{rr}, true
		_ = w.WriteMsg(reply)
	}
}

func TestTheMostSpecificZoneOrForwardWins(t *testing.T) {
	world, pods := newUpstream(t, answerWith("A 203.0.113.1")), newUpstream(t, answerWith("A 10.96.0.1"))
	r := serving(t, fmt.Sprintf(`zones: {lab.example: {names: {api: api, cdn: www.outside.example}}}
forward: {.: %s, cluster.local: %s, svc.lab.example: %[2]s}`, world.addr, pods.addr))
	r.expect(map[string]string{
		"example.org A":         "NOERROR 203.0.113.1",
		"a.CLUSTER.local A":     "NOERROR 10.96.0.1",
		"notcluster.local A":    "NOERROR 203.0.113.1",
		"a.svc.lab.example A":   "NOERROR 10.96.0.1",
		"absent.lab.example A":  "NXDOMAIN aa +SOA",
		"cdn.lab.example A":     "NOERROR aa 203.0.113.1 www.outside.example.",
		"cdn.lab.example CNAME": "NOERROR aa www.outside.example.",
		ptr("192.0.2.100"):      "NOERROR aa api.lab.example.",
	})
	if reply := r.exchange("udp", question("example.org A")); !reply.RecursionAvailable || world.queries.Load() != 3 {
		t.Errorf("after %d queries upstream: %v", world.queries.Load(), reply)
	}
}

func TestNeverAnOpenResolver(t *testing.T) {
	world := newUpstream(t, answerWith("A 203.0.113.1"))
	r := serving(t, `zones: {lab.example: {names: {api: api, cdn: cached.example}}}
allow: 127.0.0.1
forward: {.: `+world.addr+`}`)
	r.expect(map[string]string{"cached.example A": "NOERROR 203.0.113.1"})
	r.from = "127.0.0.2"
	r.expect(map[string]string{
		"cached.example A":  "REFUSED",
		"other.example A":   "REFUSED",
		"api.lab.example A": "NOERROR aa 192.0.2.100",
		"cdn.lab.example A": "NOERROR aa cached.example.",
	})
	if reply := r.exchange("tcp", question("other.example A")); reply.RecursionAvailable || world.queries.Load() != 1 {
		t.Errorf("after %d queries upstream: %v", world.queries.Load(), reply)
	}
	for client, want := range map[string]bool{
		"10.1.2.3": true, "172.31.0.1": true, "192.168.1.1": true, "fd00::1": true, "fe80::1": true, "::1": true,
		"172.32.0.1": false, "100.64.0.1": false, "203.0.113.1": false, "2001:db8::1": false,
	} {
		if r.allows(r.view.Load(), config.Clients{Private: true}, ip(client)) != want {
			t.Errorf("%s: want private = %v", client, want)
		}
	}
}

func TestZoneAnswersOnlyThoseItAllows(t *testing.T) {
	r := serving(t, `zones:
  open.example: {names: {alias: db.inner.example}}
  inner.example: {allow: [self, 127.0.0.3], names: {db: 192.0.2.7}}`)
	for _, r.from = range []string{"127.0.0.1", "127.0.0.3"} {
		r.expect(map[string]string{
			"db.inner.example A":   "NOERROR aa 192.0.2.7",
			"alias.open.example A": "NOERROR aa 192.0.2.7 db.inner.example.",
		})
	}
	r.from = "127.0.0.2"
	r.expect(map[string]string{
		"db.inner.example A":         "REFUSED",
		"absent.inner.example A":     "REFUSED",
		"7.2.0.192.in-addr.arpa PTR": "REFUSED",
		"alias.open.example A":       "NOERROR aa db.inner.example.",
	})
}

func TestSlowQueryHoldsUpNoOtherOnItsConnection(t *testing.T) {
	release := make(chan struct{})
	slow := newUpstream(t, func(w dns.ResponseWriter, query *dns.Msg) {
		<-release
		answerWith("A 203.0.113.1")(w, query)
	})
	conn := &dns.Conn{Conn: serving(t, okd+"forward: {.: "+slow.addr+"}").dial("tcp")}
	must(t, conn.WriteMsg(question("example.org A")))
	must(t, conn.WriteMsg(question("api.lab.example A")))
	for i, want := range []string{"NOERROR aa 192.0.2.100", "NOERROR 203.0.113.1"} {
		reply, err := conn.ReadMsg()
		must(t, err)
		if brief(reply) != want {
			t.Errorf("reply %d is %s", i, brief(reply))
		}
		if i == 0 {
			close(release)
		}
	}
}

// sendBack is a resolver that asks the rig, in its own words, about some names.
func sendBack(r *rig, suffix, from string) dns.HandlerFunc {
	return func(w dns.ResponseWriter, query *dns.Msg) {
		q := query.Question[0]
		if !strings.HasSuffix(q.Name, suffix) {
			answerWith("A 203.0.113.1")(w, query)
			return
		}
		client := dns.Client{Timeout: 5 * time.Second, Dialer: &net.Dialer{LocalAddr: &net.UDPAddr{IP: net.ParseIP(from)}}}
		if reply, _, err := client.Exchange(new(dns.Msg).SetQuestion(q.Name, q.Qtype), r.addr.String()); err == nil {
			_ = w.WriteMsg(reply.SetRcode(query, reply.Rcode))
		}
	}
}

func TestLoopsAreCutAndNamed(t *testing.T) {
	for name, c := range map[string]struct{ suffix, from, named, other string }{
		"itself":               {"", "", `"."`, "SERVFAIL"},
		"a resolver":           {".", "127.0.0.1", `"."`, "SERVFAIL"},
		"a chain of resolvers": {".", "127.0.0.3", `"."`, "SERVFAIL"},
		"one domain":           {".corp.example.", "127.0.0.1", `"a.corp.example."`, "NOERROR 203.0.113.1"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			u := &upstream{addr: r.addr.String()}
			if c.suffix != "" {
				u = newUpstream(t, sendBack(r, c.suffix, c.from))
			}
			r.apply(okd+"forward: {.: "+u.addr+"}", nil)
			reply := r.exchange("udp", question("a.corp.example A").SetEdns0(1232, false))
			if reply.Rcode != dns.RcodeServerFailure || !strings.Contains(reply.String(), "forwarding loop") || u.queries.Load() > 12 {
				t.Errorf("after %d queries upstream: %v", u.queries.Load(), reply)
			}
			r.expect(map[string]string{"api.lab.example A": "NOERROR aa 192.0.2.100", "example.org A": c.other})
			if w := r.Warnings(); len(w) != 1 || w[0].Code.String() != "dns-loop" || !strings.Contains(w[0].Message, c.named+" that are sent to "+u.addr) {
				t.Errorf("warnings: %v", w)
			}
		})
	}
}

func TestLoopingUpstreamGivesWayToASoundOne(t *testing.T) {
	r := newRig(t)
	r.apply(fmt.Sprintf("forward: {.: [%s, %s]}", r.addr, newUpstream(t, answerWith("A 203.0.113.1")).addr), nil)
	r.expect(map[string]string{"a.example A": "NOERROR 203.0.113.1", "b.example A": "NOERROR 203.0.113.1"})
}

func TestManyClientsShareAQueryAndAreNoLoop(t *testing.T) {
	var ports sync.Map
	slow := newUpstream(t, func(w dns.ResponseWriter, query *dns.Msg) {
		if query.Question[0].Qtype == dns.TypeA {
			ports.Store(w.RemoteAddr().String(), true) // a repeat comes from the same port
			time.Sleep(600 * time.Millisecond)
		}
		answerWith("A 203.0.113.1")(w, query)
	})
	r := serving(t, "forward: {.: "+slow.addr+"}")
	var clients sync.WaitGroup
	for range 30 {
		clients.Go(func() {
			if reply, err := r.try("udp", question("example.org A")); err != nil || len(reply.Answer) != 1 {
				t.Errorf("%v: %v", reply, err)
			}
		})
	}
	clients.Wait()
	count := 0
	for range ports.Range {
		count++
	}
	if count != 1 || len(r.Warnings()) > 0 {
		t.Errorf("%d queries upstream; warnings: %v", count, r.Warnings())
	}
}
