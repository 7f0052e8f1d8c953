package address

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"drover/internal/lease"
	"drover/internal/netfilter"
	"drover/internal/notice"
	"drover/internal/wakeup"
)

const (
	// Lifetime is how long the kernel keeps an address that is not renewed.
	Lifetime   = lease.AddressLifetime
	renewEvery = Lifetime / 3
	// vouchFor is how long a Set or Vouch lets the manager renew and announce.
	vouchFor  = 600 * time.Millisecond
	scanEvery = 5 * time.Second
	// scanPause keeps a host with ever-changing interfaces from being read
	// without rest.
	scanPause = 50 * time.Millisecond
)

// Options are what a Manager needs.
type Options struct {
	Log   *slog.Logger
	Table *netfilter.Table // the manager's alone
	Event notice.Recorder
	// Changed says that Report has news. It must not block.
	Changed func()
	// Cut resets the balancer's connections on the IPs. It is called where the
	// kernel cannot reset them.
	Cut func([]netip.Addr)
	// Clock is that of the leases.
	Clock func() lease.Instant
}

// Manager makes the kernel follow a Plan. It has a goroutine of its own, because
// netlink can keep a caller waiting and the election must not wait.
type Manager struct {
	opts    Options
	capable bool // it has CAP_NET_ADMIN
	handle  *netlink.Handle
	wake    chan struct{}
	seen    chan sighting
	echoes  chan int
	stop    context.CancelFunc
	running sync.WaitGroup

	mu     sync.Mutex // guards the next group
	next   *Plan
	until  time.Time // end of vouchFor
	leases map[uint64]lease.End
	news   []change
	report Report

	// The rest belongs to run.
	plan       Plan
	crowd      [][6]byte // the members' MACs, in a large cluster
	floats     []*float
	floating   map[netip.Addr]*float // without zones
	links      []*hostInterface
	stale      bool // links must be read again
	scanned    time.Time
	wires      map[int]*wire
	restore    map[string]func() // by interface: undoes accept_local
	rulesError error
	serial     uint64    // as in Report
	lingering  time.Time // until when an IP that it could not remove may stay
	renewed    time.Time
	counted    time.Time
	resolved   time.Time
	due        time.Time
}

// New returns a manager that touches nothing before its first Set.
func New(opts Options) (*Manager, error) {
	handle, err := netlink.NewHandle(unix.NETLINK_ROUTE)
	if err != nil {
		return nil, fmt.Errorf("opening netlink: %w", err)
	}
	return &Manager{
		opts: opts, capable: mayAdminister(), handle: handle, wake: make(chan struct{}, 1),
		seen: make(chan sighting, 512), echoes: make(chan int, 16),
		wires: map[int]*wire{}, restore: map[string]func(){},
	}, nil
}

// Set replaces the plan, which the caller must not change afterwards.
func (m *Manager) Set(now time.Time, p Plan) {
	m.mu.Lock()
	m.next, m.until = &p, now.Add(vouchFor)
	m.mu.Unlock()
	wakeup.Raise(m.wake)
}

// Vouch says that the plan still holds. Without that, twice a second at least,
// the addresses expire.
func (m *Manager) Vouch(now time.Time) {
	m.mu.Lock()
	lapsed := now.After(m.until)
	m.until = now.Add(vouchFor)
	m.mu.Unlock()
	if lapsed {
		wakeup.Raise(m.wake)
	}
}

// Report is the latest state. The caller must not change it.
func (m *Manager) Report() Report {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.report
}

// Start sets the manager to work.
func (m *Manager) Start() {
	var ctx context.Context
	ctx, m.stop = context.WithCancel(context.Background())
	m.running.Go(func() { m.run(ctx) })
}

// Stop leaves the kernel as it is, until Start, Bequeath or Close.
func (m *Manager) Stop() {
	m.stop()
	m.running.Wait()
}

func (m *Manager) run(ctx context.Context) {
	go watchKernel(ctx, m.noteChange)
	timer := time.NewTimer(scanEvery)
	defer timer.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case s := <-m.seen:
			if !m.sight(time.Now(), s) {
				continue
			}
		case index := <-m.echoes:
			if w := m.wires[index]; w != nil {
				w.ip = time.Now()
				w.frame = w.ip
			}
		case <-m.wake:
		case <-timer.C:
		}
		m.step(time.Now())
		timer.Reset(time.Until(m.due))
	}
}

// noteChange wakes the manager, unless the change is likely its own renewal.
// That one is looked at in the next step.
func (m *Manager) noteChange(c change) {
	m.mu.Lock()
	if len(m.news) > 1024 {
		m.news, c = nil, change{}
	}
	m.news = append(m.news, c)
	m.mu.Unlock()
	if !c.expires || c.primary {
		wakeup.Raise(m.wake)
	}
}

func (m *Manager) step(now time.Time) {
	m.mu.Lock()
	next, news, vouched := m.next, m.news, now.Before(m.until)
	m.next, m.news = nil, nil
	m.mu.Unlock()

	m.due = now.Add(scanEvery / 2)
	if next != nil {
		m.adopt(*next)
	}
	if m.floating == nil {
		return
	}
	m.stale = m.stale || now.Sub(m.scanned) >= scanEvery || slices.ContainsFunc(news, m.surprises)
	if m.stale && m.isDue(now, m.scanned.Add(scanPause)) {
		m.scan(now)
	}
	if vouched {
		m.apply(now)
		if m.isDue(now, m.lingering) {
			m.serial = m.plan.Serial
		}
		m.speak(now)
		m.drain(now)
	}
	m.publish(now)
}

// isDue reports whether a time has come, and otherwise asks for a step then.
func (m *Manager) isDue(now, at time.Time) bool {
	if !now.Before(at) {
		return true
	}
	m.stepAt(at)
	return false
}

func (m *Manager) stepAt(at time.Time) {
	if at.Before(m.due) {
		m.due = at
	}
}

func (m *Manager) isFloating(ip netip.Addr) bool { return m.floating[ip] != nil }

// floatOn finds the address that has ip. A link-local IP is one only on its own link.
func (m *Manager) floatOn(ip netip.Addr, index int) *float {
	if !ip.Is6() || !ip.IsLinkLocalUnicast() {
		return m.floating[ip]
	}
	for _, f := range m.floats {
		if slices.ContainsFunc(f.sites, func(s site) bool { return s.ip() == ip && s.link.index == index }) {
			return f
		}
	}
	return nil
}

func (m *Manager) surprises(c change) bool {
	f := m.floatOn(c.added, c.index)
	return f == nil || !c.expires || !slices.ContainsFunc(f.placed, func(s site) bool {
		return s.ip() == c.added && s.link.index == c.index && (!c.primary || s.given.IsValid())
	})
}

// adopt takes a new plan. Addresses are known by their IPs, so that one can be
// renamed or extended without being let go.
func (m *Manager) adopt(p Plan) {
	old := m.floats
	m.plan, m.floats, m.floating = p, nil, map[netip.Addr]*float{}
	m.crowd = nil
	for _, peer := range p.Peers {
		if p.Large {
			m.crowd = append(m.crowd, peer.MACs...)
		}
	}
	for _, want := range p.Wants {
		f := &float{}
		if i := slices.IndexFunc(old, func(f *float) bool { return f.want.SharesIP(want.Address) }); i >= 0 {
			f = old[i]
			old = slices.Delete(old, i, i+1)
		} else if want.Exclusive {
			f.served = want.IPs // what a killed keeper left must not resume under a later lease
			f.applied.Fence = want.Fence
		}
		if !slices.Equal(f.want.IPs, want.IPs) || f.want.Interface != want.Interface ||
			!maps.Equal(f.want.Interfaces, want.Interfaces) || !maps.Equal(f.want.Lengths, want.Lengths) ||
			!slices.Equal(tracked(f.want.Address), tracked(want.Address)) || f.leavesUnplaced(want) {
			m.stale, m.scanned = true, time.Time{}
		}
		f.want, m.floats = want, append(m.floats, f)
		for _, ip := range want.IPs {
			m.floating[ip.WithZone("")] = f
		}
	}
	for _, f := range old {
		m.withdraw(f, nil, nil)
	}
}

func (m *Manager) publish(now time.Time) {
	report := Report{States: make(map[string]State, len(m.floats)), Serial: m.serial, RulesError: m.rulesError}
	for _, f := range m.floats {
		report.States[f.want.Name] = m.state(now, f)
	}
	m.mu.Lock()
	same := maps.Equal(report.States, m.report.States) && fmt.Sprint(report.RulesError) == fmt.Sprint(m.report.RulesError)
	same = same && report.Serial == m.report.Serial
	m.report = report
	m.mu.Unlock()
	if !same {
		m.opts.Changed()
	}
}

// Bequeath gives the held addresses, but for exclusive ones, a longer life, for a process that is
// about to execute its successor. It returns the socket that owns the rules, or -1.
func (m *Manager) Bequeath(lifetime time.Duration) (table int, err error) {
	for _, f := range m.floats {
		if f.want.Exclusive {
			if len(f.placed) > 0 {
				m.renewLeased(time.Now(), f)
			}
			continue
		}
		for _, s := range f.placed {
			if err := errors.Join(putAddress(m.handle, s, lifetime), putSubnet(s, lifetime)); err != nil {
				return -1, fmt.Errorf("renewing %s: %w", s.ip(), err)
			}
		}
	}
	return m.opts.Table.FD(), nil
}

// Close stops the manager, and removes all that it has added.
func (m *Manager) Close() error {
	m.Stop()
	for _, f := range m.floats {
		m.withdraw(f, nil, nil)
	}
	for _, restore := range m.restore {
		restore()
	}
	for _, w := range m.wires {
		w.close()
	}
	m.handle.Close()
	return m.opts.Table.Close()
}
