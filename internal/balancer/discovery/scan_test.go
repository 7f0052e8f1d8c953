package discovery

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"drover/internal/config"
	"drover/internal/health"
	"drover/internal/notice"
	"drover/internal/wakeup"
)

// lan is hosts for a scan to find. The others take a whole timeout to be absent.
type lan struct {
	*Scans
	mu     sync.Mutex
	hosts  map[netip.Addr]health.Finding
	probes map[netip.Addr]int
	config config.Balancer
}

func newLAN(t *testing.T, size int) *lan {
	l := &lan{hosts: map[netip.Addr]health.Finding{}, probes: map[netip.Addr]int{}}
	l.Scans = NewScans(ScanOptions{Changed: func() {}, Event: func(_ notice.Kind, _, _ string) {}, Identifier: func(check config.Check, at netip.AddrPort) Identify {
		return func(ctx context.Context) health.Finding {
			l.mu.Lock()
			l.probes[at.Addr()]++
			finding, present := l.hosts[at.Addr()]
			l.mu.Unlock()
			if !present {
				wakeup.Sleep(ctx, check.Timeout)
				return health.Absent
			}
			return finding
		}
	}})
	t.Cleanup(l.Close)
	l.config = config.Balancer{Name: "b", Check: config.Check{Interval: time.Second, Timeout: 2 * time.Second, Fall: 2}}
	l.setRange(size)
	return l
}

func (l *lan) setRange(size int) {
	scan := &config.Scan{Range: fmt.Sprint(size), Every: time.Hour}
	for next := ip("10.0.0.0"); len(scan.Addrs) < size; next = next.Next() {
		scan.Addrs = append(scan.Addrs, next)
	}
	l.config.Backends = []config.Backend{{Kind: config.BackendScan, Scan: scan, Port: 80}}
}

func (l *lan) put(host string, finding health.Finding) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.hosts[ip(host)] = finding
}

func (l *lan) probed() map[netip.Addr]int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return maps.Clone(l.probes)
}

func (l *lan) after(t *testing.T, d time.Duration, want string) {
	t.Helper()
	l.Follow([]config.Balancer{l.config})
	time.Sleep(d)
	synctest.Wait()
	if a := l.Answer("b", l.config.Backends[0]); fmt.Sprint(a.Addrs, a.Pending) != want {
		t.Fatalf("got %v %v, want %s", a.Addrs, a.Pending, want)
	}
}

func TestScanIsBoundedInRateAndRange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLAN(t, 1024)
		l.after(t, 5*time.Second, "[] true")
		if n := len(l.probed()); n != 500 {
			t.Errorf("%d probes in 5 s", n)
		}
		l.after(t, 30*time.Minute, "[] false")
		for host, n := range l.probed() {
			if n != 1 || !slices.Contains(l.config.Backends[0].Scan.Addrs, host) {
				t.Errorf("%s was probed %d times", host, n)
			}
		}
	})
}

func TestScanFollowsItsHosts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLAN(t, 16)
		l.put("10.0.0.1", health.Genuine)
		l.put("10.0.0.2", health.Closed)
		l.put("10.0.0.3", health.Stranger)
		l.put("10.0.0.4", health.Unproven)
		l.after(t, 10500*time.Millisecond, "[10.0.0.1] false")

		l.put("10.0.0.2", health.Genuine) // found without a new round
		l.after(t, 2*time.Second, "[10.0.0.1 10.0.0.2] false")

		l.put("10.0.0.1", health.Unknown) // says nothing about it
		l.after(t, time.Minute, "[10.0.0.1 10.0.0.2] false")

		l.put("10.0.0.9", health.Genuine) // a loss starts a round at once
		l.put("10.0.0.1", health.Stranger)
		l.put("10.0.0.2", health.Unproven)
		l.after(t, 1200*time.Millisecond, "[10.0.0.2 10.0.0.9] false")
		l.after(t, time.Second, "[10.0.0.9] false")
	})
}

func TestScanKeepsItsMembersOverAReloadAndTakesHints(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLAN(t, 1024)
		l.put("10.0.3.200", health.Genuine)
		l.put("10.0.1.1", health.Genuine)
		l.Hint([]netip.Addr{ip("10.0.3.200"), ip("10.0.1.1"), ip("10.0.9.9")})
		l.after(t, 2*probeEvery, "[10.0.1.1 10.0.3.200] false")
		l.setRange(512)
		l.after(t, 0, "[10.0.1.1] false")
		if l.probed()[ip("10.0.9.9")] > 0 {
			t.Error("a hint led out of the range")
		}
	})
}
