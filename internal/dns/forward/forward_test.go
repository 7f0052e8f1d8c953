package forward

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/miekg/dns"

	"drover/internal/config"
	"drover/internal/notice"
)

// A server answers as its current handler says.
type server struct {
	addr    netip.AddrPort
	handler atomic.Pointer[dns.HandlerFunc]
	asked   sync.Map // IDs and ports, so that a repeat counts once
}

func newServer(t *testing.T, handle dns.HandlerFunc) *server {
	s := &server{}
	s.handler.Store(&handle)
	counted := dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
		if query.Question[0].Qtype != dns.TypeSOA { // that follows any slow answer
			s.asked.Store(fmt.Sprint(query.Id, w.RemoteAddr()), true)
		}
		(*s.handler.Load())(w, query)
	})
	for {
		tcp, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { tcp.Close() })
		if udp, err := net.ListenPacket("udp", tcp.Addr().String()); err == nil {
			t.Cleanup(func() { udp.Close() })
			for _, each := range []*dns.Server{{PacketConn: udp, Handler: counted}, {Listener: tcp, Handler: counted}} {
				go func() { _ = each.ActivateAndServe() }() // until its socket closes
			}
			s.addr = netip.MustParseAddrPort(tcp.Addr().String())
			return s
		}
	}
}

func (s *server) become(handle dns.HandlerFunc) { s.handler.Store(&handle) }

func (s *server) queries() (n int) {
	for range s.asked.Range {
		n++
	}
	return n
}

func reply(query *dns.Msg, rcode int, records ...string) *dns.Msg {
	m := new(dns.Msg).SetRcode(query, rcode)
	for _, text := range records {
		if rr, _ := dns.NewRR(query.Question[0].Name + " " + text); rr.Header().Rrtype == dns.TypeSOA {
			m.Ns = append(m.Ns, rr)
		} else {
			m.Answer = append(m.Answer, rr)
		}
	}
	return m
}

func says(rcode int, records ...string) dns.HandlerFunc {
	return func(w dns.ResponseWriter, query *dns.Msg) { _ = w.WriteMsg(reply(query, rcode, records...)) }
}

func silent(dns.ResponseWriter, *dns.Msg) {}

// A rig is a forwarder with one route, and a clock that the test moves.
type rig struct {
	*Forwarder
	t     *testing.T
	route *Route
	now   atomic.Int64
}

func newRig(t *testing.T, servers ...*server) *rig {
	r := &rig{t: t}
	r.Forwarder = New(Options{Changed: func() {}, Event: func(_ notice.Kind, _, _ string) {}, Now: func() time.Time { return time.Unix(1e9, r.now.Load()) }})
	r.configure(servers...)
	return r
}

func (r *rig) configure(servers ...*server) {
	c := config.Forward{Zone: "."}
	for _, s := range servers {
		c.Upstreams = append(c.Upstreams, s.addr)
	}
	r.route = r.Configure([]config.Forward{c})["."]
}

func (r *rig) pass(d time.Duration) { r.now.Add(int64(d)) }

// expect compares the result in brief: each record's TTL and first word of data.
func (r *rig) expect(name, want string) {
	r.t.Helper()
	result, wait := r.Resolve(r.route, Question{Name: name, Type: dns.TypeA}, netip.Addr{})
	if wait != nil {
		result = wait()
	}
	got := fmt.Sprint("error: ", result.Err)
	if m := result.Reply; m != nil {
		got = dns.RcodeToString[m.Rcode]
		for _, rr := range append(m.Answer, m.Ns...) {
			got += fmt.Sprint(" ", rr.Header().Ttl, " ", strings.Fields(rr.String())[4])
		}
	}
	if result.Stale {
		got += " stale"
	}
	if got != want {
		r.t.Errorf("%s:\n got %s\nwant %s", name, got, want)
	}
}

func TestCacheHonoursTTLs(t *testing.T) {
	const soa = "SOA ns. root. 1 1 1 1 "
	for _, c := range []struct {
		rcode        int
		records      []string
		fresh, later string // later: after 9 s; empty if it must not be cached
	}{
		{0, []string{"10 A 192.0.2.1"}, "NOERROR 10 192.0.2.1", "NOERROR 1 192.0.2.1"},
		{0, []string{"99 CNAME b.", "10 A 192.0.2.1"}, "NOERROR 99 b. 10 192.0.2.1", "NOERROR 90 b. 1 192.0.2.1"},
		{3, []string{"500 " + soa + "10"}, "NXDOMAIN 10 ns.", "NXDOMAIN 1 ns."},
		{0, []string{"10 " + soa + "500"}, "NOERROR 10 ns.", "NOERROR 1 ns."},
		{0, []string{"0 A 192.0.2.1"}, "NOERROR 0 192.0.2.1", ""},
		{0, []string{"4294967295 A 192.0.2.1"}, "NOERROR 0 192.0.2.1", ""},
		{3, nil, "NXDOMAIN", ""},
		{0, nil, "NOERROR", ""},
	} {
		s := newServer(t, says(c.rcode, c.records...))
		r := newRig(t, s)
		r.expect("a.", c.fresh)
		s.become(says(0, "60 A 192.0.2.2"))
		if c.later != "" {
			r.pass(9 * time.Second)
			r.expect("a.", c.later)
			r.pass(time.Second)
		}
		r.expect("a.", "NOERROR 60 192.0.2.2")
	}
}

func TestStaleAnswersWhileServersAreDown(t *testing.T) {
	s := newServer(t, says(0, "10 A 192.0.2.1"))
	r := newRig(t, s)
	r.expect("a.", "NOERROR 10 192.0.2.1")
	r.expect("b.", "NOERROR 10 192.0.2.1")
	r.pass(time.Hour)
	s.become(says(dns.RcodeServerFailure))
	r.expect("a.", "NOERROR 30 192.0.2.1 stale")
	asked := s.queries()
	r.expect("a.", "NOERROR 30 192.0.2.1 stale")
	if s.queries() != asked {
		t.Error("it asked again at once")
	}
	r.pass(staleFor)
	r.expect("a.", fmt.Sprintf("error: %s: it answers SERVFAIL", s.addr))
	s.become(says(0, "10 A 192.0.2.2"))
	r.expect("a.", "NOERROR 10 192.0.2.2")
	s.become(silent)
	r.pass(time.Hour)
	r.expect("a.", "NOERROR 30 192.0.2.2 stale")
}

func TestReloadKeepsOnlyTheCacheOfAnUnchangedRoute(t *testing.T) {
	first, second := newServer(t, says(0, "10 A 192.0.2.1")), newServer(t, says(0, "10 A 192.0.2.2"))
	r := newRig(t, first)
	r.expect("a.", "NOERROR 10 192.0.2.1")
	r.configure(first)
	r.expect("a.", "NOERROR 10 192.0.2.1")
	if first.queries() != 1 {
		t.Errorf("%d queries", first.queries())
	}
	r.configure(second)
	r.expect("a.", "NOERROR 10 192.0.2.2")
}

func TestFailoverAndReturn(t *testing.T) {
	for name, fault := range map[string]dns.HandlerFunc{"silent": silent, "refusing": says(dns.RcodeRefused)} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			first, second := newServer(t, fault), newServer(t, says(0, "0 A 192.0.2.2"))
			r := newRig(t, first, second)
			for range downAfter {
				r.expect("a.", "NOERROR 0 192.0.2.2")
				if order := r.order(r.route); order[0].addr != second.addr {
					t.Error("the failed server is still asked first")
				}
				r.pass(penalty)
			}
			if w := r.Warnings(); len(w) != 1 || !strings.Contains(w[0].Message, first.addr.String()) {
				t.Errorf("warnings: %v", w)
			}
			first.become(says(0, "0 A 192.0.2.1"))
			second.become(silent)
			r.expect("a.", "NOERROR 0 192.0.2.1")
			if len(r.Warnings()) > 0 {
				t.Errorf("warnings: %v", r.Warnings())
			}
		})
	}
}

func TestForgedRepliesAreIgnored(t *testing.T) {
	elsewhere, err := net.ListenPacket("udp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer elsewhere.Close()
	var ids, ports sync.Map
	r := newRig(t, newServer(t, func(w dns.ResponseWriter, query *dns.Msg) {
		ids.Store(query.Id, true)
		ports.Store(w.RemoteAddr().String(), true)
		forged := func() *dns.Msg { return reply(query, 0, "60 A 203.0.113.66") }
		packet, _ := forged().Pack()
		_, _ = elsewhere.WriteTo(packet, w.RemoteAddr())
		_, _ = w.Write(packet[:5])
		_, _ = w.Write(packet[:len(packet)-1])
		for _, change := range []func(*dns.Msg){
			func(m *dns.Msg) { m.Id++ },
			func(m *dns.Msg) { m.Response = false },
			func(m *dns.Msg) { m.Question = nil },
			func(m *dns.Msg) { m.Question[0].Name = "other." },
			func(m *dns.Msg) { m.Question[0].Qtype++ },
		} {
			m := forged()
			change(m)
			_ = w.WriteMsg(m)
		}
		genuine := reply(query, 0, "60 A 192.0.2.1")
		planted, _ := dns.NewRR("n19. 60 A 203.0.113.66")
		genuine.Extra = []dns.RR{planted}
		_ = w.WriteMsg(genuine)
	}))
	for i := range 20 {
		r.expect(fmt.Sprintf("n%d.", i), "NOERROR 60 192.0.2.1")
	}
	for _, seen := range []*sync.Map{&ids, &ports} {
		distinct := 0
		for range seen.Range {
			distinct++
		}
		if distinct < 15 {
			t.Errorf("20 queries have %d different IDs or ports", distinct)
		}
	}
}

func TestFallsBackToTCPAndToPlainDNS(t *testing.T) {
	r := newRig(t, newServer(t, func(w dns.ResponseWriter, query *dns.Msg) {
		m := reply(query, 0, "60 A 192.0.2.1")
		if query.IsEdns0() != nil {
			m = reply(query, dns.RcodeFormatError)
		} else if w.RemoteAddr().Network() == "udp" {
			m.Answer, m.Truncated = nil, true
		}
		_ = w.WriteMsg(m)
	}))
	r.expect("a.", "NOERROR 60 192.0.2.1")
}

func TestOneQuestionCannotHoldUpAnyNumberOfClients(t *testing.T) {
	r := newRig(t, newServer(t, says(0, "60 A 192.0.2.1")))
	// A flight that ends only when the test says so.
	stuck := r.flights.add(key{Question{Name: "stuck.", Type: dns.TypeA}, r.route}, func() {})
	stuck.err = errSilent
	failures := make(chan error, maxWaiting+1)
	for range cap(failures) {
		_, wait := r.Resolve(r.route, stuck.Question, netip.Addr{})
		go func() { failures <- wait().Err }()
	}
	select {
	case err := <-failures:
		if !errors.Is(err, errBusy) {
			t.Errorf("got %v", err)
		}
	case <-time.After(time.Minute):
		t.Fatal("all clients wait")
	}
	r.mu.Lock()
	r.flights.remove(stuck)
	r.mu.Unlock()
	close(stuck.done)
	for range maxWaiting {
		if err := <-failures; !errors.Is(err, errSilent) {
			t.Fatalf("got %v", err)
		}
	}
	r.expect("a.", "NOERROR 60 192.0.2.1")
}

// hangs is a healthy resolver that gets no answer for the names below dead.example.
func hangs(w dns.ResponseWriter, query *dns.Msg) {
	if !strings.HasSuffix(query.Question[0].Name, "dead.example.") {
		says(0, "60 A 192.0.2.1")(w, query)
	}
}

func TestHangingDomainFailsNoOtherName(t *testing.T) {
	for name, c := range map[string]struct {
		clients int
		name    func(int) string
	}{
		"many names":      {maxFlights, func(i int) string { return fmt.Sprintf("n%d.dead.example.", i) }},
		"many subdomains": {maxFlights, func(i int) string { return fmt.Sprintf("www.n%d.dead.example.", i) }},
		"one name":        {maxWaiting, func(int) string { return "dead.example." }},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, newServer(t, hangs))
			// These flights hang for as long as the test takes.
			for i := range c.clients {
				k := key{Question{Name: c.name(i), Type: dns.TypeA}, r.route}
				if r.flights.byKey[k] == nil {
					r.flights.add(k, func() {})
				}
				r.flights.wait(r.flights.byKey[k], r.flights.now()-time.Second)
			}
			r.expect("good.example.", "NOERROR 60 192.0.2.1")
		})
	}
}

func TestHangingDomainIsNotTheServersFault(t *testing.T) {
	t.Parallel()
	s := newServer(t, hangs)
	r := newRig(t, s)
	askInVain := func() {
		var clients sync.WaitGroup
		for i := range downAfter {
			clients.Go(func() { r.expect(fmt.Sprintf("n%d.dead.example.", i), fmt.Sprintf("error: %s: no answer", s.addr)) })
		}
		clients.Wait()
	}
	askInVain()
	if w := r.Warnings(); len(w) > 0 {
		t.Errorf("warnings: %v", w)
	}
	s.become(silent)
	askInVain()
	if len(r.Warnings()) == 0 {
		t.Error("a server that answers nothing is not reported")
	}
}

func TestFlightsOfHealthyNamesAreNotDropped(t *testing.T) {
	fs := newFlights()
	begin := func(name string, at time.Duration) *flight {
		fl := fs.add(key{Question: Question{Name: name}}, func() {})
		fs.wait(fl, at)
		return fl
	}
	begin("slow.example.", 0)
	if fs.dropFor("other.example.", dropAfter/2) != nil {
		t.Error("a young flight was dropped")
	}
	first := begin("a.dead.example.", time.Second)
	begin("b.dead.example.", 2*time.Second)
	begin("c.dead.example.", 2*time.Second)
	if got := fs.dropFor("other.example.", 3*time.Second); got != first {
		t.Errorf("dropped %+v, and not the oldest of the worst domain", got)
	}
	for _, fl := range fs.byKey {
		fs.remove(fl)
	}
	fs.remove(first)
	if len(fs.domains) > 0 || fs.waiting != 0 {
		t.Errorf("left over: %+v", fs)
	}
}

func TestCacheIsBounded(t *testing.T) {
	var c cache
	now, packed := time.Now(), make([]byte, 1000)
	name := func(i int) key { return key{Question: Question{Name: fmt.Sprint(i)}} }
	for i := range 50_000 {
		c.put(entry{key: name(i), packed: packed, stored: now, expires: now.Add(time.Hour)})
		c.get(name(0), now)
	}
	_, hasPopular := c.get(name(0), now)
	_, hasOld := c.get(name(1), now)
	if len(c.entries)*len(packed) > cacheSize || len(c.entries) != c.order.Len() || !hasPopular || hasOld {
		t.Errorf("%d entries; has the popular one: %v; has an old one: %v", len(c.entries), hasPopular, hasOld)
	}
}
