package pool

import (
	"math"
	"net/netip"

	"drover/internal/health"
)

// This file is for a data path that chooses without asking the pool each time.

// Offer is a backend that should get new clients.
type Offer struct {
	Addr        netip.AddrPort
	Weight      int
	Share       int // its weight, less what a slow start holds back
	Connections int
	Role
}

// Offers lists the backends that Pick would choose among, if they are up and
// untroubled. Otherwise it lists none: a client may then need several tries.
func (p *Pool) Offers() (offers []Offer) {
	p.mu.Lock()
	defer p.mu.Unlock()
	best := math.MaxInt
	for _, b := range p.backends {
		if b.wanted() {
			best = min(best, b.rank())
		}
	}
	for _, b := range p.backends {
		if b.wanted() && b.rank() == best && b.tier() <= tierBackup && b.sound() {
			offers = append(offers, Offer{Addr: b.addr, Weight: b.weight(), Share: b.weight() * b.throttle(), Connections: b.active, Role: b.member.Role})
		}
	}
	return offers
}

// sound reports whether nothing speaks against the backend.
func (b *Backend) sound() bool {
	return b.result.State == health.Up && !b.awaited() && b.trouble == untroubled
}

// Addrs lists the pool's members, in whatever state.
func (p *Pool) Addrs() (addrs []netip.AddrPort) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, b := range p.backends {
		if !b.removed {
			addrs = append(addrs, b.addr)
		}
	}
	return addrs
}

// Take is Pick for a connection whose backend is already chosen. It returns nil if
// the pool has none at that address.
func (p *Pool) Take(addr netip.AddrPort) *Backend {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, b := range p.backends {
		if b.addr == addr {
			b.take()
			return b
		}
	}
	return nil
}
