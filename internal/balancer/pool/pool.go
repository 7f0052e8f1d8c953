// Package pool keeps a balancer's backends and their health, and chooses among
// them. It is safe for use from all loops at once.
package pool

import (
	"context"
	"net/netip"
	"reflect"
	"slices"
	"sync"
	"time"

	"drover/internal/api"
	"drover/internal/config"
	"drover/internal/health"
	"drover/internal/shortage"
)

// sweepInterval is how often removed backends are looked at, to forget those
// whose last connection has ended.
const sweepInterval = time.Second

// settleTime is how long after a pool's first backends others still count as first.
const settleTime = 2 * time.Second

// Member is a host that should be in a pool.
type Member struct {
	Name   string
	Addr   netip.AddrPort // its identity in the pool
	Host   string         // the DNS name that it was found by, if any
	Weight int
	Backup bool
	Role

	MaxConnections int    // 0: the policy's limit
	CheckPort      uint16 // 0: that of the check
}

// Spec is what a pool should be.
type Spec struct {
	// Unattended are backends, also removed ones, that no keeper would restart.
	Unattended []netip.AddrPort

	Members []Member // each address once
	Pending bool     // more members may be found shortly
	Balance config.Balance
	Check   config.Check

	Protocol  config.Protocol
	Policy    config.Policy
	Overrides []api.Override   // those of this pool
	Vetoes    []netip.AddrPort // of an earlier pool; they count for new members
}

// Hooks are how a pool reports. They are called without its lock, from the
// goroutines of its checks.
type Hooks struct {
	Checked func(Change)   // a backend has a new result
	Cut     func(*Backend) // its connections must be reset
	// Silent is called again and again for a backend that has connections, while its
	// host takes no new one. It resets them if the host is dead, and may take a while.
	Silent   func(context.Context, *Backend)
	Ejected  func(member Member, reason string) // by the passive check; may be nil
	Shortage func(shortage.Kind)                // a check has lacked the means to ask
}

// Pool is the backends of one balancer.
type Pool struct {
	hooks   Hooks
	ctx     context.Context // ends at Close
	cancel  context.CancelFunc
	workers sync.WaitGroup

	mu         sync.Mutex // also guards the fields of each Backend
	backends   []*Backend // in config order, then the removed ones
	candidates []*Backend // scratch space of choose
	pending    bool
	balance    config.Balance
	sweeper    *time.Timer
	affinity   affinity

	hasCanary bool
	scratch   []*Backend // of chooseWithCanaries
	lots      uint64     // how many clients could have been diverted

	protocol     config.Protocol
	policy       config.Policy
	queue        queue
	active, peak int
	departed     api.Traffic // of the backends that have been forgotten
}

// New returns an empty pool.
func New(hooks Hooks) *Pool {
	p := &Pool{hooks: hooks, pending: true}
	p.ctx, p.cancel = context.WithCancel(context.Background())
	return p
}

// Update makes the pool match spec. A backend that stays keeps its health and
// counters. One that goes is still checked until its last connection has ended.
func (p *Pool) Update(spec Spec) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ctx.Err() != nil {
		return
	}
	p.pending, p.balance = spec.Pending, spec.Balance
	p.protocol, p.policy = spec.Protocol, spec.Policy
	p.hasCanary = slices.ContainsFunc(spec.Members, func(m Member) bool { return m.Canary > 0 })
	// A pool that is still finding its first backends has no newcomers.
	serving := slices.ContainsFunc(p.backends, func(b *Backend) bool {
		return b.result.State == health.Up && time.Since(b.since) > settleTime
	})

	unclaimed := make(map[netip.AddrPort]*Backend, len(p.backends))
	for _, b := range p.backends {
		unclaimed[b.addr] = b
	}
	next := make([]*Backend, 0, len(spec.Members))
	sharesChanged := false
	for _, member := range spec.Members {
		b := unclaimed[member.Addr]
		delete(unclaimed, member.Addr)
		if b == nil {
			b = newBackend(p, member.Addr)
			b.newcomer, b.saidNo = serving, slices.Contains(spec.Vetoes, member.Addr)
		}
		override := overrideOf(member, spec.Overrides)
		if b.removed || b.override.state != "" && override.state == "" {
			b.warmUp()
		}
		sharesChanged = sharesChanged || b.removed || b.member != member || b.override != override
		b.member, b.override, b.removed = member, override, false
		if check := checkFor(member, spec.Check); b.stop == nil || !reflect.DeepEqual(check.Undated(), b.check.Undated()) {
			b.startChecks(check)
		}
		next = append(next, b)
	}
	for _, b := range p.backends {
		if unclaimed[b.addr] != nil {
			sharesChanged = sharesChanged || !b.removed
			b.removed = true
			next = append(next, b)
		}
	}
	p.backends = next
	for _, b := range p.backends {
		b.setUnattended(slices.Contains(spec.Unattended, b.addr))
	}
	if sharesChanged {
		p.restartRound()
	}
	p.serveQueue()
	p.sweep()
}

// checkFor asks a host that was found by name under that name.
func checkFor(member Member, check config.Check) config.Check {
	if check.Host == "" {
		check.Host = member.Host
	}
	if member.CheckPort != 0 {
		check.Port, check.SendProxy = member.CheckPort, ""
	}
	return check
}

// sweep forgets the removed backends that have no connections. The caller holds
// p.mu.
func (p *Pool) sweep() {
	waiting := false
	p.backends = slices.DeleteFunc(p.backends, func(b *Backend) bool {
		if b.removed && b.active == 0 {
			b.stop()
			b.setUnattended(false)
			addTraffic(&p.departed, b.traffic())
			return true
		}
		waiting = waiting || b.removed
		return false
	})
	if waiting && p.sweeper == nil && p.ctx.Err() == nil {
		p.sweeper = time.AfterFunc(sweepInterval, func() {
			p.mu.Lock()
			defer p.mu.Unlock()
			p.sweeper = nil
			p.sweep()
		})
	}
}

// Up counts the backends that take new connections and are not known to fail.
func (p *Pool) Up() (count int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, b := range p.backends {
		if b.wanted() && b.serving() {
			count++
		}
	}
	return count
}

// Named lists the backends that have this name or address.
func (p *Pool) Named(word string) []*Backend {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(p.backends), func(b *Backend) bool { return b.member.Name != word && b.addr.String() != word })
}

// QueueTimeout is how long a client may Wait.
func (p *Pool) QueueTimeout() time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.policy.Limits.QueueTimeout
}

// Redials reports whether a client is to try the backends again once it has tried them all.
func (p *Pool) Redials() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.policy.Redial
}

// Close ends the checks and waits for them. Connections may outlive it.
func (p *Pool) Close() {
	p.mu.Lock()
	p.cancel() // under the lock, so that no worker starts after it
	p.mu.Unlock()
	p.workers.Wait()
}
