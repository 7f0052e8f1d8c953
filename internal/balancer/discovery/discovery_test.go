package discovery

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"drover/internal/config"
)

var ip = netip.MustParseAddr

func TestFind(t *testing.T) {
	answers := map[string]Answer{
		"web":  {Addrs: []netip.Addr{ip("192.0.2.1"), ip("2001:db8::1")}, Failure: "down"},
		"self": {Addrs: []netip.Addr{ip("127.0.0.1")}},
		"wild": {Addrs: []netip.Addr{ip("192.0.2.100")}},
		"gone": {Failure: "no such host"},
	}
	sources := Sources{
		NodesKnown: true, Answer: func(host string) Answer { return answers[host] },
		Nodes: []Node{{Name: "n1", Addr: ip("192.0.2.11"), Labels: config.Labels{"role": "a"}}, {Name: "n2", Addr: ip("192.0.2.12")}},

		Addresses: []config.Address{{IPs: []netip.Addr{ip("192.0.2.100")}}},
	}
	found := sources.Find(config.Balancer{
		Listen: []config.Listen{{Endpoint: config.Endpoint{Addr: netip.MustParseAddrPort("[::]:80")}}},
		Backends: []config.Backend{
			{Kind: config.BackendName, Host: "gone", Port: 80},
			{Kind: config.BackendStatic, IP: ip("192.0.2.1"), Port: 80, Weight: 2},
			{Kind: config.BackendName, Host: "web", Port: 80, Weight: 1},
			{Kind: config.BackendName, Host: "self", Port: 80},
			{Kind: config.BackendName, Host: "wild", Port: 80},
			{Kind: config.BackendNodes, Nodes: config.Selector{"role": "a"}, Port: 80},
			{Kind: config.BackendNodes, Nodes: config.Selector{"role": "a"}, Port: 81, Weight: 3},
		},
	})
	var got []string
	for _, m := range found.Members {
		got = append(got, fmt.Sprint(m.Name, " ", m.Addr, " ", m.Weight))
	}
	for _, w := range found.Warnings {
		got = append(got, w.Code.String())
	}
	want := []string{
		"192.0.2.1:80 192.0.2.1:80 2", "web:80 [2001:db8::1]:80 1", "n1:81 192.0.2.11:81 3",
		"backend-unresolved", "backend-name-stale", "backend-loop", "backend-loop", "backend-loop",
	}
	if !slices.Equal(got, want) || found.Pending {
		t.Errorf("got %q", got)
	}
}

func TestNamesOverTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		changes := make(chan struct{}, 1000)
		// The resolver never answers for AAAA.
		names := NewNames(Resolver{Addrs: func(ctx context.Context, network, _ string) ([]netip.Addr, time.Duration, error) {
			switch minute := int(time.Since(start).Minutes()); {
			case network == "ip6" || (minute >= 2 && minute < 7):
				<-ctx.Done()
				return nil, 0, &net.DNSError{IsTimeout: true}
			case minute == 0:
				return []netip.Addr{ip("192.0.2.2"), ip("::ffff:192.0.2.1"), ip("0.0.0.0")}, 0, nil
			case minute == 1:
				return []netip.Addr{ip("192.0.2.3")}, 0, nil
			default:
				return nil, 0, &net.DNSError{IsNotFound: true}
			}
		}}, func() { changes <- struct{}{} })
		defer names.Close()
		for _, step := range []struct {
			at   time.Duration
			want string
		}{
			{time.Millisecond, "{[192.0.2.1 192.0.2.2] false }"},
			{50 * time.Second, "{[192.0.2.1 192.0.2.2] false }"},
			{time.Minute + lookupInterval, "{[192.0.2.3] false }"},
			{7 * time.Minute, "{[192.0.2.3] false the resolver does not answer}"},
			{8 * time.Minute, "{[] false the resolver does not answer}"},
		} {
			names.Follow(named("web", "web"))
			time.Sleep(time.Until(start.Add(step.at)))
			if got := fmt.Sprint(names.Answer("web")); got != step.want {
				t.Errorf("at %s: got %s", step.at, got)
			}
		}
		if len(changes) != 5 {
			t.Errorf("%d changes were reported", len(changes))
		}
	})
}

func named(hosts ...string) []config.Balancer {
	var b config.Balancer
	for _, host := range hosts {
		b.Backends = append(b.Backends, config.Backend{Kind: config.BackendName, Host: host})
	}
	return []config.Balancer{b}
}
