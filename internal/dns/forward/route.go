package forward

import (
	"fmt"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"drover/internal/config"
	"drover/internal/notice"
	"drover/internal/shortage"
)

const (
	// penalty is how long a server that missed a query is asked last, and one that
	// loops is not asked.
	penalty = 10 * time.Second
	// downAfter missed queries in a row, a server is reported.
	downAfter = 3
)

// Route is the servers of one zone.
type Route struct {
	config    config.Forward
	upstreams []*upstream
}

type upstream struct {
	addr     netip.AddrPort
	replies  atomic.Uint64
	checking atomic.Bool // see checkAlive

	// The Forwarder's lock guards the rest.
	misses  int       // in a row
	last    time.Time // until then it is asked after the others
	skipped time.Time // until then it is not asked
	trouble notice.Warning
	// loopName is the name that came back from it, if not all of the zone does.
	loopName string
}

// Configure returns a route for each zone. One that has not changed keeps its
// cached answers and what is known of its servers.
func (f *Forwarder) Configure(forwards []config.Forward) map[string]*Route {
	f.mu.Lock()
	defer f.mu.Unlock()
	old, byZone := f.routes, map[string]*Route{}
	f.routes = nil
	for _, c := range forwards {
		route := &Route{config: c}
		for _, addr := range c.Upstreams {
			route.upstreams = append(route.upstreams, &upstream{addr: addr})
		}
		if i := slices.IndexFunc(old, func(r *Route) bool {
			return r.config.Zone == c.Zone && slices.Equal(r.config.Upstreams, c.Upstreams)
		}); i >= 0 {
			route = old[i]
		}
		f.routes, byZone[c.Zone] = append(f.routes, route), route
	}
	return byZone
}

// Warnings lists the servers that were silent, or looped, when last asked, and what
// the node lacks to ask them.
func (f *Forwarder) Warnings() (warnings notice.Warnings) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, route := range f.routes {
		for _, u := range route.upstreams {
			if u.trouble != (notice.Warning{}) {
				warnings = append(warnings, u.trouble)
			}
		}
	}
	for _, kind := range f.shortages.Ongoing() {
		warnings = append(warnings, shortageWarning(kind))
	}
	return warnings
}

func shortageWarning(kind shortage.Kind) notice.Warning {
	warning := kind.Warning()
	warning.Message = "dns: " + warning.Message
	return warning
}

// order lists the servers to ask, the best first.
func (f *Forwarder) order(route *Route) []*upstream {
	now := f.opts.Now()
	f.mu.Lock()
	defer f.mu.Unlock()
	var good, doubtful []*upstream
	for _, u := range route.upstreams {
		switch {
		case now.Before(u.skipped):
		case now.Before(u.last):
			doubtful = append(doubtful, u)
		default:
			good = append(good, u)
			if u.misses > 0 {
				u.last = now.Add(penalty) // one query finds out whether it is back
			}
		}
	}
	return append(good, doubtful...)
}

func (f *Forwarder) noteAnswer(u *upstream, name string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	u.misses, u.last = 0, time.Time{}
	if u.trouble != (notice.Warning{}) && (u.loopName == "" || u.loopName == name || f.opts.Now().Sub(u.skipped) > time.Hour) {
		u.trouble, u.loopName = notice.Warning{}, ""
		f.opts.Event(notice.DNSUpstreamUp, u.addr.String(), fmt.Sprintf("the DNS server %s answers again", u.addr))
	}
}

func (f *Forwarder) noteMiss(route *Route, u *upstream, why error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	u.last = f.opts.Now().Add(penalty)
	u.misses++
	if u.misses >= downAfter && u.trouble == (notice.Warning{}) {
		f.report(u, notice.DNSUpstreamDown.Warn("the DNS server %s, for the zone %q, fails: %v", u.addr, route.config.Zone, why))
	}
}

// noteLoop records that u sends name back, which may be the route's whole zone.
func (f *Forwarder) noteLoop(route *Route, u *upstream, name string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	known := u.trouble.Code == notice.DNSLoop
	u.skipped = f.opts.Now()
	if name == route.config.Zone {
		u.skipped = u.skipped.Add(penalty)
		known, u.loopName = known && u.loopName == "", ""
	} else if !known {
		u.loopName = name
	}
	if !known {
		f.report(u, notice.DNSLoop.Warn("forwarding loop: queries for %q that are sent to %s come back to this node; "+
			"change dns.forward, or that server", name, u.addr))
	}
}

func (f *Forwarder) report(u *upstream, trouble notice.Warning) {
	u.trouble = trouble
	f.opts.Event(trouble.Code.Kind(), u.addr.String(), trouble.Message)
}
