package pool

import (
	"context"
	"net/netip"
	"time"

	"drover/internal/config"
	"drover/internal/health"
)

// Backend is one host in a pool. Each Pick that returns it must be followed by
// one Release.
type Backend struct {
	pool *Pool
	addr netip.AddrPort
	seed uint64 // for balancing by source; the same on every node

	// The pool's lock guards the rest.
	member  Member
	removed bool

	check  config.Check
	ctx    context.Context // of the running checks
	stop   context.CancelFunc
	result health.Result // zero before the first
	since  time.Time

	trouble       trouble
	troubleReason string
	confirming    bool
	connectTime   time.Duration // smoothed; 0 before the first connection

	active int // connections, and attempts at one
	total  uint64
	credit int // in the weighted round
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
}
