package pool

import (
	"net/netip"
	"time"

	"drover/internal/config"
	"drover/internal/health"
)

// A check's no keeps all new clients from a backend, and holds until the check
// passes. Until a check that can say no has had its first turn, clients wait.

// heed notes a single try. A no counts before the thresholds have confirmed it, so
// that a database which comes back as a standby is no last resort meanwhile. The
// caller holds the pool's lock.
func (b *Backend) heed(try health.Result) {
	switch {
	case try.SaysNo():
		b.saidNo = true
	case try.State == health.Up && b.result.State == health.Up:
		b.saidNo = false
	}
}

func (b *Backend) vetoed() bool { return b.saidNo && b.result.State != health.Up }

// Vetoed reports whether the backend is down, and its check's last word was no.
func (b *Backend) Vetoed() bool {
	b.pool.mu.Lock()
	defer b.pool.mu.Unlock()
	return b.vetoed()
}

// Vetoes lists the backends that are Vetoed, for the Spec of a pool that succeeds this one.
func (p *Pool) Vetoes() (addrs []netip.AddrPort) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, b := range p.backends {
		if b.vetoed() {
			addrs = append(addrs, b.addr)
		}
	}
	return addrs
}

// awaited reports whether the backend gets no client before its check's first result.
func (b *Backend) awaited() bool {
	return b.unasked || b.result.State == "" && (b.saidNo || b.pool.policy.CutWhenDown)
}

// question is a check without its pace.
func question(check config.Check) *config.Check {
	check.Interval, check.Timeout, check.Rise, check.Fall = 0, 0, 0, 0
	return check.Undated()
}

// canSayNo reports whether a check can fail a backend that would take a client.
func canSayNo(check config.Check) bool {
	switch check.Kind {
	case config.CheckNone:
		return false
	case config.CheckTCP, config.CheckUDP:
		return check.Expects()
	case config.CheckDNS:
		return check.Question != ""
	default:
		return true
	}
}

// Pending reports whether more backends may be found, or get their first result,
// shortly. Such a result can take up to checking.
func (p *Pool) Pending() (pending bool, checking time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	pending = p.pending
	for _, b := range p.backends {
		if b.wanted() && b.awaited() {
			pending, checking = true, b.check.Timeout
		}
	}
	return pending, checking
}

// Awaits reports whether the backend with this token is waiting for its first result.
func (p *Pool) Awaits(token uint64) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, b := range p.backends {
		if b.Token() == token {
			return b.awaited()
		}
	}
	return false
}
