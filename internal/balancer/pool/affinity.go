package pool

import (
	"net/netip"
	"slices"
	"time"
)

// maxRemembered bounds each of the two generations of an affinity.
const maxRemembered = 1 << 15

// affinity is the backend that each client had last. A client is remembered for at
// least the policy's time after its last connection, unless too many others come.
type affinity struct {
	recent, older map[netip.Addr]*Backend
	since         time.Time // of recent
}

// choose is bySource, except that a backend which joins takes no client from another.
func (a *affinity) choose(candidates []*Backend, client netip.Addr, lasts time.Duration, now time.Time) *Backend {
	if age := now.Sub(a.since); age >= lasts || len(a.recent) >= maxRemembered {
		a.recent, a.older, a.since = map[netip.Addr]*Backend{}, a.recent, now
		if age >= 2*lasts {
			a.older = nil
		}
	}
	own := a.recent[client]
	if own == nil {
		own = a.older[client]
	}
	chosen := own
	if !slices.Contains(candidates, own) {
		chosen = bySource(candidates, client)
	}
	// One slow connect sends a client elsewhere, but does not make it stay there.
	if own == nil || !own.wanted() || own.tier() > chosen.tier() {
		own = chosen
	}
	a.recent[client] = own
	return chosen
}
