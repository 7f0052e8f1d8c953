package discovery

import (
	"context"
	"net/netip"
	"slices"
	"sync"
	"time"

	"drover/internal/config"
	"drover/internal/health"
	"drover/internal/notice"
)

// probeEvery bounds all scans of a process together to 100 probes a second.
const probeEvery = 10 * time.Millisecond

// Identify asks what is at one address. Calls for one address never overlap.
type Identify func(context.Context) health.Finding

// ScanOptions are the surroundings of Scans. The functions are called without a
// lock.
type ScanOptions struct {
	// Identifier may be nil, for that of package health.
	Identifier func(config.Check, netip.AddrPort) Identify
	Changed    func()
	Event      notice.Recorder
}

// Scans looks for backends in ranges of addresses.
type Scans struct {
	options ScanOptions
	pace    *time.Ticker
	workers sync.WaitGroup

	mu     sync.Mutex // also guards the hosts of each scan
	scans  []*scan
	hints  []netip.Addr
	closed bool
}

// NewScans returns a Scans that scans nothing yet.
func NewScans(options ScanOptions) *Scans {
	if options.Identifier == nil {
		options.Identifier = func(check config.Check, at netip.AddrPort) Identify { return health.NewIdentifier(check, at).Identify }
	}
	return &Scans{options: options, pace: time.NewTicker(probeEvery)}
}

// Hint names addresses that new scans try first, if they are in their ranges.
func (s *Scans) Hint(addrs []netip.Addr) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.hints = addrs
}

// Follow runs the scans that the balancers need. A scan whose settings have
// changed keeps the members that are still in its range, and asks them again.
func (s *Scans) Follow(balancers []config.Balancer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return
	}
	var next []*scan
	for _, balancer := range balancers {
		for _, entry := range balancer.Backends {
			if entry.Kind != config.BackendScan {
				continue
			}
			spec := scanSpec{balancer.Name, *entry.Scan, entry.Port, balancer.Check}
			if i := slices.IndexFunc(s.scans, func(old *scan) bool { return old.same(spec) }); i >= 0 {
				next = append(next, s.scans[i])
			} else {
				next = append(next, s.start(spec))
			}
		}
	}
	for _, old := range s.scans {
		if !slices.Contains(next, old) {
			old.stop()
		}
	}
	s.scans = next
}

func (s *Scans) start(spec scanSpec) *scan {
	sc := &scan{scanSpec: spec, all: s, busy: map[netip.Addr]bool{}, wake: make(chan struct{}, 1)}
	sc.ctx, sc.stop = context.WithCancel(context.Background())
	for _, old := range s.scans {
		for _, ip := range old.members {
			if old.owner == spec.owner && old.port == spec.port && slices.Contains(spec.Addrs, ip) && !sc.busy[ip] {
				sc.members, sc.busy[ip] = append(sc.members, ip), true
				s.workers.Go(func() { sc.visit(ip, true, func() {}) })
			}
		}
	}
	hinted := func(ip netip.Addr) bool { return slices.Contains(s.hints, ip) }
	order := slices.Concat(
		slices.DeleteFunc(slices.Clone(spec.Addrs), func(ip netip.Addr) bool { return !hinted(ip) }),
		slices.DeleteFunc(slices.Clone(spec.Addrs), hinted))
	s.workers.Go(func() { sc.run(order) })
	return sc
}

// Answer is what the scan of a balancer's entry has found.
func (s *Scans) Answer(balancer string, entry config.Backend) Answer {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, sc := range s.scans {
		if sc.owner == balancer && sc.port == entry.Port && sc.Range == entry.Scan.Range {
			return Answer{Addrs: slices.SortedFunc(slices.Values(sc.members), netip.Addr.Compare), Pending: !sc.covered && len(sc.members) == 0}
		}
	}
	return Answer{Pending: true}
}

// Members lists what all scans have found, as hints for another process.
func (s *Scans) Members() (addrs []netip.Addr) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, sc := range s.scans {
		addrs = append(addrs, sc.members...)
	}
	slices.SortFunc(addrs, netip.Addr.Compare)
	return slices.Compact(addrs)
}

// Close ends all scans and waits for them.
func (s *Scans) Close() {
	s.mu.Lock()
	s.closed = true
	for _, sc := range s.scans {
		sc.stop()
	}
	s.mu.Unlock()
	s.workers.Wait()
	s.pace.Stop()
}
