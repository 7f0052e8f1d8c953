package kernel

import (
	"cmp"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"drover/internal/balancer/pool"
	"drover/internal/config"
)

const (
	// How long a flow may be silent, where its balancer sets no shorter time.
	openingIdle    = 30 * time.Second
	halfClosedIdle = 5 * time.Minute
	tcpIdle        = 24 * time.Hour
	udpIdle        = 30 * time.Second

	sweepEvery = time.Second
	// A large table is swept less often, so that sweeps take this part of a core.
	sweepShare = 50
	hurryShare = 5 // likewise, while a UDP balancer is over its limit
)

// A flow that another node has had may have ended while no copy could say so. Its
// backend is asked after each of these silences, and answers with a reset. The second
// outlasts TIME_WAIT, in which both ends answer as if the connection stood.
var probeAfter = [...]time.Duration{5 * time.Second, 70 * time.Second}

// sweep counts the flows' bytes and removes the flows whose time is up. It returns
// the pause until the next sweep.
func (p *Path) sweep() time.Duration {
	p.mu.Lock()
	program, began, start := p.program, clock(), time.Now()
	if len(p.entries) == 0 {
		p.mu.Unlock()
		return sweepEvery
	}
	flows, err := program.flows.Clone() // the program may be unloaded meanwhile
	p.mu.Unlock()
	if err != nil {
		return sweepEvery
	}
	defer flows.Close()
	err = walk(flows, func(tuples []tuple, flows []flow) {
		p.mu.Lock()
		defer p.mu.Unlock()
		now := clock()
		for i, t := range tuples {
			if e := p.entries[t]; e != nil && e.ID == flows[i].Mapping.ID {
				e.swept = began
				p.review(t, e, &flows[i], now)
			}
		}
	})
	p.mu.Lock()
	defer p.mu.Unlock()
	if err == nil && p.program == program {
		for t, e := range p.entries {
			var f flow
			// The event that told of its end has found no room.
			if e.swept < began && (program.flows.Lookup(&t, &f) != nil || f.Mapping.ID != e.ID) {
				p.end(t, e, clock())
			}
		}
		p.evict()
	}
	p.restUntil = clock() + hurryShare*time.Since(start)
	return max(sweepEvery, min(sweepShare*time.Since(start), 10*sweepEvery))
}

func (p *Path) review(t tuple, e *entry, f *flow, now time.Duration) {
	p.book(t, e) // its backend may have been found only now
	e.note(f)
	tcp, silence := t.Protocol == unix.IPPROTO_TCP, now-max(e.seen, e.since)
	if fin := [2]bool{e.fin[0] || f.Sides[0].FIN, e.fin[1] || f.Sides[1].FIN}; fin != e.fin {
		e.fin = fin
		p.copy(halfEnded, t, e)
	}
	if tenure := p.tenures[t.Front]; tenure != nil && !tenure.serving {
		tenure.ended = max(tenure.ended, e.seen) // it has news for as long as packets pass here
	}
	switch {
	case e.fin == [2]bool{true, true}, f.Closed && silence > linger: // with no event
		p.end(t, e, now)
	case !p.serves(t.Front):
		if silence > copyLifetime {
			p.remove(t, e)
		}
	case silence > e.patience(tcp, f), !tcp && p.strayed(t, e):
		p.abort(t, e)
	case tcp && e.owesProbe(silence):
		p.program.raw.probe(e.backward(t), f.Sides[clientSide].Acked)
	}
}

// owesProbe reports whether a probe is due, and counts it as sent.
func (e *entry) owesProbe(silence time.Duration) bool {
	if e.probesLeft == 0 || silence <= probeAfter[len(probeAfter)-e.probesLeft] {
		return false
	}
	e.probesLeft--
	return true
}

// patience is how long the flow may be silent.
func (e *entry) patience(tcp bool, f *flow) time.Duration {
	limit := cmp.Or(e.idle, tcpIdle)
	switch {
	case !tcp:
		return cmp.Or(e.idle, udpIdle)
	case !e.established && !f.Sides[clientSide].Heard:
		return min(limit, openingIdle)
	case e.fin[clientSide] || e.fin[backendSide]:
		return min(limit, halfClosedIdle)
	}
	return limit
}

// strayed reports whether a UDP session should begin anew, with another backend. One
// that never pauses would otherwise stay where it is for good.
func (p *Path) strayed(t tuple, e *entry) bool {
	switch {
	case e.account == nil || e.account != p.owners[t.listener()]: // its balancer is gone
		return p.owners != nil
	case e.backend == nil: // it was removed before this worker learnt of the session
		pending, _ := e.account.Pool.Pending()
		return !pending
	}
	return e.backend.Withdrawn() || !e.backend.KeepsFlows() && len(e.account.Pool.Offers()) > 0
}

// abort ends a flow that its own ends have not, and resets them.
func (p *Path) abort(t tuple, e *entry) {
	p.copy(dropped, t, e)
	established := e.established
	last := p.remove(t, e)
	if t.Protocol != unix.IPPROTO_TCP || !established {
		return
	}
	for side, from := range [2]tuple{clientSide: t, backendSide: e.backward(t)} {
		// With this, the host's own reset is let out at once.
		_ = p.program.strangers.Put(&from, new(time.Duration)) // else it is, a little later
		if own := last.Sides[side]; own.Heard {
			p.program.raw.reset(from, own.Acked, last.Sides[1-side].Acked)
		} else {
			p.program.raw.probe(from, 0)
		}
	}
}

// Cut resets the connections to a backend, and returns how many there were.
func (p *Path) Cut(backend *pool.Backend) (count int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for t, e := range p.entries {
		if e.backend == backend {
			p.abort(t, e)
			count++
		}
	}
	return count
}

// excess is by how many sessions a UDP balancer should shrink. It leaves room for
// an eighth more, so that a sweep is not needed for each new one.
func (a *account) excess() int {
	limit, current := a.Config.Policy.Limits.Connections, int(a.current.Load())
	if a.Config.Protocol() != config.UDP || limit == 0 || current <= limit {
		return 0
	}
	return current - limit + limit/8
}

// evict ends the longest idle sessions of the balancers that have too many.
func (p *Path) evict() {
	for _, a := range *p.accounts.Load() {
		excess := a.excess()
		if excess == 0 {
			continue
		}
		type session struct {
			tuple
			active time.Duration
		}
		var sessions []session
		for t, e := range p.entries {
			if e.account == a {
				sessions = append(sessions, session{t, max(e.seen, e.since)})
			}
		}
		slices.SortFunc(sessions, func(a, b session) int { return cmp.Compare(a.active, b.active) })
		for _, s := range sessions[:min(excess, len(sessions))] {
			p.abort(s.tuple, p.entries[s.tuple])
		}
	}
}
