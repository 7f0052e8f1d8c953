package kernel

import (
	"fmt"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"drover/internal/balancer/pool"
	"drover/internal/notice"
)

const (
	// A backend that leaves this many connects in a row unanswered, and yet takes
	// those of the pool within deafAfter, has no way back to the front.
	deafSilences = 3
	deafAfter    = time.Second
	// The balancer then uses the proxy, for longer after each repeat.
	firstPenalty = 10 * time.Second
	lastPenalty  = 10 * time.Minute
)

// Status is the kernel path's part in one balancer.
type Status struct {
	Active bool   // some listener is served in the kernel
	Reason string // why another, or all, are left to the proxy
	// Uncopied says which node gets no copies of the flows, and why.
	Uncopied string

	Connections, Peak int
	Total             uint64
	Copies            int // of connections that other nodes carry
}

// An account is what outlasts the reloads of one balancer.
type account struct {
	verdict       atomic.Pointer[Status] // without the counters
	current, peak atomic.Int64
	copies        atomic.Int64
	total         atomic.Uint64

	// The Path's lock guards the rest.
	Balancer
	listeners []netip.AddrPort // those that the programs serve
	rounds    int              // of least-connections, in which ties take turns
	doubts    map[endpoint]doubt
	deaf      string
	deafUntil time.Duration
	penalty   time.Duration
}

// A doubt is a connect that a backend has not answered.
type doubt struct {
	front netip.Addr
	since time.Duration
}

// Status describes a balancer. It never waits.
func (p *Path) Status(name string) (s Status) {
	a := (*p.accounts.Load())[name]
	if a == nil {
		return s
	}
	if verdict := a.verdict.Load(); verdict != nil {
		s = *verdict
	}
	s.Connections, s.Peak, s.Total = int(a.current.Load()), int(a.peak.Load()), a.total.Load()
	s.Copies = int(a.copies.Load())
	return s
}

// pronounce publishes how a balancer is served, and tells of a change.
func (p *Path) pronounce(a *account, verdict Status) {
	before := a.verdict.Swap(&verdict)
	switch {
	case verdict.Reason != "" && (before == nil || before.Reason != verdict.Reason):
		p.options.Event(notice.KernelFallback.Kind(), a.Config.Name, "uses the proxy: "+verdict.Reason)
	case verdict.Reason == "" && verdict.Active && before != nil && before.Reason != "":
		p.options.Event(notice.KernelResumed, a.Config.Name, "forwards in the kernel again")
	}
}

func (a *account) doubt(backend endpoint, front ip, now time.Duration) {
	if a.doubts == nil {
		a.doubts = map[endpoint]doubt{}
	}
	if _, known := a.doubts[backend]; !known {
		a.doubts[backend] = doubt{front.addr(), now}
	}
}

// deafness settles the doubts that are due, and names a backend that does not
// answer the programs, if there is one.
func (p *Path) deafness(a *account, offers []pool.Offer, now time.Duration) string {
	for backend, d := range a.doubts {
		if now-d.since < deafAfter {
			continue
		}
		delete(a.doubts, backend)
		var silences uint32
		reachable := slices.ContainsFunc(offers, func(o pool.Offer) bool { return o.Addr == backend.addrPort() })
		if p.program.backends.Lookup(&backend, &silences) != nil || reachable && silences < deafSilences {
			continue
		}
		_ = p.program.backends.Put(&backend, uint32(0)) // else it is doubted once more
		if reachable && now >= a.deafUntil {
			if now-a.deafUntil > lastPenalty {
				a.penalty = 0
			}
			a.penalty = min(max(2*a.penalty, firstPenalty), lastPenalty)
			a.deafUntil = now + a.penalty
			a.deaf = fmt.Sprintf("the backend %s answers this node, but not packets from %s; check its routes and its firewall",
				backend.addrPort(), d.front)
		}
	}
	if now < a.deafUntil {
		return a.deaf
	}
	return ""
}
