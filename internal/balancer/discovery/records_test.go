package discovery

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/miekg/dns"

	"drover/internal/config"
	"drover/internal/lab/labtest"
)

func TestNamesAreAskedByTTL(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var asked atomic.Int32
		names := NewNames(Resolver{Addrs: func(_ context.Context, network, _ string) ([]netip.Addr, time.Duration, error) {
			if network == "ip4" {
				asked.Add(1)
			}
			return []netip.Addr{ip("192.0.2.1")}, time.Minute, nil
		}}, func() {})
		defer names.Close()
		names.Follow(named("web"))
		expect := func(after time.Duration, want int32) {
			t.Helper()
			time.Sleep(after)
			if got := asked.Swap(0); got != want {
				t.Errorf("asked %d times in %s, want %d", got, after, want)
			}
		}
		expect(150*time.Second, 3)
		names.Doubt("web")
		expect(5*time.Second, 3)
		expect(doubtTime, 28)
		expect(10*time.Minute, 10)
	})
}

// serveZone is a real name server on loopback. It truncates all that it is asked
// by UDP about big.test.
func serveZone(t *testing.T, failing *atomic.Bool, lines ...string) Resolver {
	handler := dns.HandlerFunc(func(w dns.ResponseWriter, question *dns.Msg) {
		answer, q := new(dns.Msg).SetRcode(question, dns.RcodeNameError), question.Question[0]
		answer.Authoritative = true
		for _, line := range lines {
			if record, _ := dns.NewRR(line); record.Header().Name == q.Name {
				answer.Rcode = dns.RcodeSuccess
				if record.Header().Rrtype == q.Qtype {
					answer.Answer = append(answer.Answer, record)
				}
			}
		}
		if q.Name == "big.test." && w.LocalAddr().Network() == "udp" {
			answer.Answer, answer.Truncated = nil, true
		}
		if failing.Load() {
			answer.Answer, answer.Rcode = nil, dns.RcodeServerFailure
		}
		_ = w.WriteMsg(answer)
	})
	packets, err := net.ListenPacket("udp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	streams, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { packets.Close(); streams.Close() })
	go func() { _ = dns.ActivateAndServe(nil, packets, handler) }()
	go func() { _ = dns.ActivateAndServe(streams, nil, handler) }()
	at := map[string]string{"udp": packets.LocalAddr().String(), "tcp": streams.Addr().String()}
	return resolverOver(func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, at[network])
	})
}

func TestResolverTellsTheTTL(t *testing.T) {
	resolver := serveZone(t, new(atomic.Bool), "a.test. 70 A 192.0.2.1", "a.test. 40 A 192.0.2.2", "big.test. 90 A 192.0.2.3", "now.test. 0 A 192.0.2.4")
	for name, want := range map[string]time.Duration{"a.test.": 40 * time.Second, "big.test.": 90 * time.Second, "now.test.": minTTL, "none.test.": 0} {
		if addrs, ttl, err := resolver.Addrs(t.Context(), "ip4", name); ttl != want || (len(addrs) == 0) != (want == 0) {
			t.Errorf("%s: got %v for %s (%v)", name, addrs, ttl, err)
		}
	}
}

func TestSRVAndSameHosts(t *testing.T) {
	var failing atomic.Bool
	names := NewNames(serveZone(t, &failing,
		"_db._tcp.test. 1 SRV 10 1000 5432 a.test.", "_db._tcp.test. 1 SRV 10 250 5433 B.test.",
		"_db._tcp.test. 1 SRV 20 0 5432 c.test.", "_db._tcp.test. 1 SRV 20 0 5432 gone.test.",
		"a.test. 1 A 192.0.2.1", "a.test. 1 AAAA 2001:db8::1", "b.test. 1 A 192.0.2.2", "c.test. 1 A 192.0.2.3",
	), func() {})
	defer names.Close()
	sources := Sources{Answer: names.Answer, Records: names.Records, Balancers: []config.Balancer{
		{Name: "db", Backends: []config.Backend{{Kind: config.BackendSRV, Host: "_db._tcp.test."}}},
		{Name: "ui", Backends: []config.Backend{{Kind: config.BackendSameHosts, SameHostsAs: "db", Port: 80, Weight: 1}}},
	}}
	await := func(balancer int, warning string, want ...string) {
		t.Helper()
		labtest.Eventually(t, fmt.Sprint(want, warning), func() bool {
			names.Follow(sources.Balancers)
			found, got, warned := sources.Find(sources.Balancers[balancer]), []string{}, warning == ""
			for _, m := range found.Members {
				got = append(got, fmt.Sprint(m.Name, " ", m.Addr.Addr(), " ", m.Weight, " ", m.Backup))
			}
			for _, w := range found.Warnings {
				warned = warned || w.Code.String() == warning
			}
			return slices.Equal(got, want) && warned && !found.Pending
		})
	}
	db := []string{"a.test:5432 192.0.2.1 256 false", "a.test:5432 2001:db8::1 256 false", "b.test:5433 192.0.2.2 64 false", "c.test:5432 192.0.2.3 1 true"}
	await(0, "backend-unresolved", db...)
	await(1, "", "a.test:80 192.0.2.1 1 false", "a.test:80 2001:db8::1 1 false", "b.test:80 192.0.2.2 1 false", "c.test:80 192.0.2.3 1 true")
	failing.Store(true)
	await(0, "backend-name-stale", db...)
}
