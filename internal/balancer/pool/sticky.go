package pool

import (
	"cmp"
	"slices"
)

// Token names the backend alike on every node and in every version. It is never 0.
func (b *Backend) Token() uint64 { return mix(b.seed) | 1 }

// Host is the DNS name that the backend was found by, or else its IP.
func (b *Backend) Host() string {
	b.pool.mu.Lock()
	defer b.pool.mu.Unlock()
	return cmp.Or(b.member.Host, b.addr.Addr().WithZone("").String())
}

// PickToken is Pick for a client that sticks to a backend. It returns nil if that
// one is gone, down, awaited or at its limit.
func (p *Pool) PickToken(token uint64) *Backend {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, b := range p.backends {
		if b.Token() == token && b.hasRoom() {
			b.take()
			return b
		}
	}
	return nil
}

// hasRoom reports whether the backend can take a client that asks for it.
func (b *Backend) hasRoom() bool { return b.serving() && !b.awaited() && !b.full() }

// PickAgain is Pick for a client that would save a connect by staying with a
// backend. It returns nil unless that one is as good as any for a new client. Beside a
// canary nobody stays, or its share would be one of connections and not of requests.
func (p *Pool) PickAgain(b *Backend) *Backend {
	p.mu.Lock()
	defer p.mu.Unlock()
	better := func(other *Backend) bool { return other.wanted() && other.rank() < b.rank() }
	if b.pool != p || p.hasCanary || !b.wanted() || !b.hasRoom() || slices.ContainsFunc(p.backends, better) {
		return nil
	}
	b.take()
	return b
}
