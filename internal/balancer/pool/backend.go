package pool

import (
	"context"
	"net/netip"
	"sync/atomic"
	"time"

	"drover/internal/api"
	"drover/internal/config"
	"drover/internal/health"
)

// Backend is one host in a pool. Each Pick that returns it must be followed by
// one Release.
type Backend struct {
	pool *Pool
	addr netip.AddrPort
	seed uint64 // for balancing by source; the same on every node

	counters  counters
	lastCheck atomic.Pointer[api.LastCheck]

	// The pool's lock guards the rest.
	member   Member
	override override
	removed  bool
	attend   context.CancelFunc // ends the watch over one that is unattended; nil for any other
	newcomer bool               // it joined a pool that was serving

	warmingSince time.Time // zero outside a slow start
	ejected      string    // why the passive check has taken it out, if it has

	check  config.Check
	ctx    context.Context // of the running checks
	stop   context.CancelFunc
	result health.Result // zero before the first
	since  time.Time
	saidNo bool // some try has, since the check last passed

	unasked bool // its check can say no, and has had no result since its question changed
	results int  // how many have been recorded

	trouble       trouble
	troubleReason string
	confirming    bool
	connectTime   time.Duration // smoothed; 0 before the first connection
	heardAt       time.Time     // when it last took a connection on its traffic port

	active int // connections, and attempts at one
	total  uint64
	credit int // in the weighted round
	share  int // its weight in the choice being made

	peak     int
	downs    uint64
	downtime time.Duration // before since
}

func newBackend(p *Pool, addr netip.AddrPort) *Backend {
	return &Backend{pool: p, addr: addr, seed: mix(hashAddr(addr.Addr()) + uint64(addr.Port()))}
}

// Addr is where the backend takes connections.
func (b *Backend) Addr() netip.AddrPort { return b.addr }

// Connected counts a connection that took this long to make.
func (b *Backend) Connected(took time.Duration) {
	b.pool.mu.Lock()
	defer b.pool.mu.Unlock()
	b.total++
	b.answered(took)
}

// Release ends a connection, or an attempt at one.
func (b *Backend) Release() {
	b.pool.mu.Lock()
	defer b.pool.mu.Unlock()
	b.active--
	b.pool.active--
	b.pool.serveQueue()
}

// Count counts a use of the backend that involved no connect.
func (b *Backend) Count() {
	b.pool.mu.Lock()
	defer b.pool.mu.Unlock()
	b.total++
}

// take begins what Release ends. The caller holds the pool's lock.
func (b *Backend) take() {
	p := b.pool
	b.active++
	p.active++
	b.peak, p.peak = max(b.peak, b.active), max(p.peak, p.active)
}
