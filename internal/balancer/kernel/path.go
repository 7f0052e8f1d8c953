// Package kernel is `path: kernel`: eBPF programs forward a balancer's packets, and
// this package tells them where to, keeps the books of their flows, and copies the
// flows to the other nodes.
//
// The proxy listens behind the programs all the while. Whatever they do not take,
// for whatever reason, reaches it.
package kernel

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net/netip"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cilium/ebpf/ringbuf"
	"golang.org/x/sys/unix"

	"drover/internal/balancer/discovery"
	"drover/internal/balancer/pool"
	"drover/internal/config"
	"drover/internal/notice"
	"drover/internal/wakeup"
)

const (
	// LeaseEvery is how often Lease must be called.
	LeaseEvery = 250 * time.Millisecond
	lease      = time.Second

	tickEvery   = 250 * time.Millisecond
	surveyEvery = 2 * time.Second
	// retryAfter is the pause after the kernel has refused the programs.
	retryAfter = 30 * time.Second
)

// Options are the surroundings of a Path.
type Options struct {
	Log   *slog.Logger
	Event notice.Recorder // must not call the Path
}

// Balancer is one balancer, on either path: flows outlast a change to the proxy.
type Balancer struct {
	Config config.Balancer
	Pool   *pool.Pool
}

// Setup is what a Path serves.
type Setup struct {
	Balancers []Balancer
	Addresses []config.Address
	Nodes     []discovery.Node // this one too
}

// Copying is how flows get from node to node. Each TLS config must accept only
// nodes of the cluster.
type Copying struct {
	Port           uint16
	Server, Client *tls.Config
}

// Path is the kernel path of all balancers. It touches nothing before Start, nor
// while no balancer asks for it.
type Path struct {
	options  Options
	ctx      context.Context // ends at Stop
	stop     context.CancelFunc
	running  sync.WaitGroup
	accounts atomic.Pointer[map[string]*account] // by balancer; written under mu

	mu      sync.Mutex
	setup   Setup
	started bool
	locker  Locker
	host    *host // nil if it must be surveyed again
	// surveyed, like all times here, is by clock.
	surveyed time.Duration
	program  *program // nil while it is not needed, or is refused
	events   *ringbuf.Reader
	refusal  string // why the kernel has refused it
	retryAt  time.Duration
	owners   map[endpoint]*account // by listener
	tenures  map[ip]*tenure
	stale    chan struct{} // asks for a plan
	ledger
	copier
}

// A tenure is this node's time as the one that serves a front.
type tenure struct {
	serving      bool
	began, ended time.Duration
	until        time.Duration // the lease of a floating one
}

// New returns a Path with no balancers.
func New(options Options) *Path {
	p := &Path{options: options, tenures: map[ip]*tenure{}, stale: make(chan struct{}, 1), ledger: newLedger()}
	p.ctx, p.stop = context.WithCancel(context.Background())
	p.accounts.Store(new(map[string]*account))
	return p
}

// Configure returns once new clients follow the setup and the pools' present state.
func (p *Path) Configure(setup Setup) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !reflect.DeepEqual(setup.Addresses, p.setup.Addresses) {
		p.host = nil
	}
	p.setup = setup
	old, next := *p.accounts.Load(), map[string]*account{}
	for _, b := range setup.Balancers {
		a := old[b.Config.Name]
		if a == nil || a.Pool != b.Pool {
			a = &account{}
		}
		a.Balancer, next[b.Config.Name] = b, a
	}
	p.accounts.Store(&next)
	p.plan()
}

// Refresh says that a backend's health has changed. It does not wait.
func (p *Path) Refresh() { wakeup.Raise(p.stale) }

// Start takes over the locker, and with it the flows of an earlier worker, which
// must have stopped. Further calls only close their locker.
func (p *Path) Start(locker Locker, copying Copying) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.started || p.ctx.Err() != nil {
		unix.Close(int(locker))
		return
	}
	p.started, p.locker, p.copying = true, locker, copying
	p.plan()
	p.every(func() time.Duration {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.plan()
		p.bury(clock())
		return tickEvery
	}, p.stale)
	p.every(p.sweep, p.hurry)
}

// every repeats work, which returns the pause until its next turn.
func (p *Path) every(work func() time.Duration, hurry <-chan struct{}) {
	p.running.Go(func() {
		for pause := tickEvery; ; pause = work() {
			select {
			case <-p.ctx.Done():
				return
			case <-time.After(pause):
			case <-hurry:
			}
		}
	})
}

// Lease names the floating IPs that this node holds. The programs take new clients
// on those for one more second.
func (p *Path) Lease(held []netip.Addr) {
	p.mu.Lock()
	defer p.mu.Unlock()
	until, changed := clock()+lease, false
	for at, t := range p.tenures {
		if t.until != 0 && !slices.Contains(held, at.addr()) {
			t.until, changed = 0, true
		}
	}
	for _, ip := range held {
		t := p.tenureOf(ip.As16())
		t.until, changed = until, changed || !t.serving
	}
	if changed {
		p.plan() // else the next tick is soon enough
	}
}

func (p *Path) tenureOf(front ip) *tenure {
	if p.tenures[front] == nil {
		p.tenures[front] = &tenure{}
	}
	return p.tenures[front]
}

func (p *Path) serves(front ip) bool { return p.tenures[front] != nil && p.tenures[front].serving }

// Stop leaves the flows to the locker, where the programs go on forwarding them.
func (p *Path) Stop() {
	p.mu.Lock()
	p.stop()
	p.unload()
	if p.started {
		unix.Close(int(p.locker))
	}
	p.started = false
	p.mu.Unlock()
	p.running.Wait()
}

// ensureLoaded reports whether the programs are in the kernel. Like all that
// follows, it is called with p.mu held.
func (p *Path) ensureLoaded(now time.Duration) bool {
	if p.program != nil || now < p.retryAt {
		return p.program != nil
	}
	var err error
	if p.program, err = load(p.locker.fetch()); err == nil {
		p.events, err = ringbuf.NewReader(p.program.Maps["events"])
	}
	if err == nil {
		p.locker.empty() // of hooks that could not be taken over, too
		err = p.locker.store(p.program.belongings())
	}
	if err == nil {
		err = p.inherit(now)
	}
	if err != nil {
		p.options.Log.Debug("cannot load the kernel path", "error", fmt.Sprintf("%+v", err))
		p.refusal, p.retryAt = explain(err), now+retryAfter
		p.unload()
		p.locker.empty()
		return false
	}
	events := p.events
	p.running.Go(func() { p.follow(events) })
	return true
}

func (p *Path) unload() {
	p.stopCopying()
	for t, e := range p.entries {
		p.strike(t, e)
	}
	if p.events != nil {
		p.events.Close()
	}
	if p.program != nil {
		p.program.close()
	}
	p.program, p.events, p.lingering = nil, nil, nil
}
