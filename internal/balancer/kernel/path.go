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
	"log/slog"
	"net/netip"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cilium/ebpf/ringbuf"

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

	mu         sync.Mutex
	setup      Setup
	started    bool
	privileges Privileges
	// Until then it looks for flows that the ledger lacks, also if no balancer asks for the path.
	inheritUntil time.Duration
	host         *host // nil if it must be surveyed again
	// surveyed, like all times here, is by clock.
	surveyed time.Duration
	program  *program      // nil while it is not needed, or is refused
	loading  chan struct{} // closed when the load under way has ended; nil if there is none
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

// Start takes over the flows of an earlier worker, which must have stopped. Further
// calls do nothing.
func (p *Path) Start(privileges Privileges, copying Copying) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.started || p.ctx.Err() != nil {
		return
	}
	p.started, p.inheritUntil, p.privileges, p.copying = true, clock()+retryAfter, privileges, copying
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

// AwaitLoad returns once the load that is under way, if any, has ended.
func (p *Path) AwaitLoad() {
	p.mu.Lock()
	loading := p.loading
	p.mu.Unlock()
	if loading != nil {
		<-loading
	}
}

// every repeats work, which returns the pause until its next turn.
func (p *Path) every(work func() time.Duration, hurry <-chan struct{}) {
	p.running.Go(func() {
		for pause := tickEvery; wakeup.Wait(p.ctx, hurry, pause); {
			pause = work()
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
	p.started = false
	p.mu.Unlock()
	p.running.Wait()
}

// ensureLoaded reports whether the programs are in the kernel, and else has them loaded.
// Like all that follows but load, it is called with p.mu held.
func (p *Path) ensureLoaded(now time.Duration) bool {
	if p.program == nil && p.loading == nil && now >= p.retryAt {
		p.loading = make(chan struct{})
		go p.load(p.privileges, p.loading)
	}
	return p.program != nil
}

// load waits without the lock, which reloads and discovery need meanwhile.
func (p *Path) load(privileges Privileges, done chan struct{}) {
	defer close(done)
	equipment, err := privileges.Load(OwnBuild())
	p.mu.Lock()
	defer p.mu.Unlock()
	now := clock()
	p.loading = nil
	switch {
	case !p.started:
		closeAll(equipment.FDs)
	case err != nil:
		p.refusal, p.retryAt = "its programs are not loaded yet: "+err.Error(), now+tickEvery
	case equipment.Refusal != "":
		p.refusal, p.retryAt, p.inheritUntil = equipment.Refusal, now+retryAfter, 0
	default:
		p.refusal, p.inheritUntil = "", 0
		if err := p.equip(equipment, now); err != nil {
			p.refusal, p.retryAt = explain(err), now+retryAfter
			p.discard()
		}
	}
	p.plan()
}

func (p *Path) equip(equipment Equipment, now time.Duration) (err error) {
	if p.program, err = newProgram(equipment); err != nil {
		return err
	}
	if p.events, err = ringbuf.NewReader(p.program.maps["events"]); err != nil {
		return err
	}
	events, raw := p.events, p.program.raw
	p.running.Go(func() { p.follow(events, raw) })
	return p.inherit(now)
}

// discard takes the programs out of the kernel.
func (p *Path) discard() {
	p.unload()
	if p.privileges.Unload() != nil {
		p.inheritUntil = clock() + retryAfter // which leads here again
	}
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
