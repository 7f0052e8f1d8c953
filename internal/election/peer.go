package election

import (
	"slices"
	"time"
)

// peer is what this node knows of another one from hearing it directly.
type peer struct {
	id NodeID
	watch
	phase      Phase
	claims     map[Key]Claim
	latest     []Claim // the same, in the order sent
	involvedIn []Key   // where it is more than a plain standby
	hearsMe    bool
	// hearsNobody is true while it lists no node as heard.
	hearsNobody bool
	// deafSince is when it began to claim an address while hearing nothing.
	deafSince time.Time
	shunned   time.Time

	called   bool          // its interval was cut short by call
	heir     bool          // it is first in line for an address of this node's
	near     bool          // see findNear
	fast     bool          // one of the two is a standby of the other
	promised time.Duration // the interval this node last told it
	ask      bool          // it is to be asked in this step
	answer   bool          // it is to be answered in this step
}

// Meet makes a node known, so that it gets heartbeats even while it is dead.
// It is asked at once.
func (e *Engine) Meet(id NodeID) {
	if p := e.peer(id); p != nil {
		p.ask = true
	}
}

// Forget stops the heartbeats to a dead node.
func (e *Engine) Forget(id NodeID) {
	if p := e.known(id); p != nil && !p.alive {
		e.peers = slices.DeleteFunc(e.peers, func(other *peer) bool { return other == p })
		delete(e.byID, id)
	}
}

// peer finds or adds a peer. It returns nil for this node and for no node.
func (e *Engine) peer(id NodeID) *peer {
	if id == 0 || id == e.self {
		return nil
	}
	if p := e.known(id); p != nil {
		return p
	}
	p := &peer{id: id}
	e.peers, e.byID[id] = append(e.peers, p), p
	return p
}

func (e *Engine) known(id NodeID) *peer { return e.byID[id] }

// claim returns what a live peer says about an address.
func (p *peer) claim(key Key) (Claim, bool) {
	if p == nil || !p.alive {
		return Claim{}, false
	}
	c, ok := p.claims[key]
	return c, ok
}

// claimAt is claim for the loop over all addresses and peers. Nodes that share
// a config list an address at the same index, which spares the map.
func (p *peer) claimAt(index int, key Key) *Claim {
	if !p.alive {
		return nil
	}
	if index >= len(p.latest) || p.latest[index].Key != key {
		if index = slices.IndexFunc(p.latest, func(c Claim) bool { return c.Key == key }); index < 0 {
			return nil
		}
	}
	return &p.latest[index]
}

// onHold reports whether the peer has asked this node to bear with its silence.
func (p *peer) onHold(t Timing) bool { return p.interval > t.slow() }

// call asks a peer and gives it no longer to answer than a standby has, so that
// a dead one is found out quickly.
func (e *Engine) call(now time.Time, p *peer) {
	t := e.timing
	p.ask = true
	if e.mayBeMute() {
		return
	}
	if p.alive && p.interval > t.Heartbeat && !p.onHold(t) && now.Sub(p.heard) < p.interval+p.leisure {
		p.interval, p.leisure, p.called = min(now.Sub(p.heard), p.interval), max(now.Sub(p.heard)-p.interval, 0)+e.allowed(now), true
	}
}

// Receive takes in a heartbeat. Call Step afterwards.
func (e *Engine) Receive(now time.Time, hb Heartbeat) {
	p := e.peer(hb.From)
	if p == nil {
		return
	}
	e.heardPeer = now
	e.dirty = e.dirty || slices.ContainsFunc(e.addresses, func(a *address) bool { return a.solicit })
	if hb.Phase == Gone {
		if !p.alive && p.phase != Gone {
			e.welcome(p, hb.Phase)
		}
		e.dirty = e.dirty || p.alive
		p.alive, p.answer, p.heard, p.phase = false, false, now, Gone
		return
	}
	hearsMe := slices.ContainsFunc(hb.Heard, func(h Heard) bool { return h.Node == e.self })
	if !p.alive || hearsMe && !p.hearsMe {
		e.welcome(p, hb.Phase)
	}
	suspected, wasOnHold := p.asks > 0, p.onHold(e.timing)
	p.hear(now, min(hb.Interval, max(maxHold, e.timing.slow())))
	p.leisure = e.allowed(now)
	if e.Large() && !p.fast && hb.Interval == e.timing.slow() {
		p.leisure += e.timing.leisure()
	}
	p.answer, p.called = p.answer || hb.Ask, false
	if p.update(now, hb.Claims) || p.phase != hb.Phase || p.hearsMe != hearsMe || suspected || p.onHold(e.timing) != wasOnHold {
		e.dirty = true
	}
	p.phase, p.hearsMe, p.hearsNobody = hb.Phase, hearsMe, len(hb.Heard) == 0
	e.overhearAll(now, hb)
}

// welcome handles a peer with which contact begins or resumes. Clients on its
// side may have been drawn away, or have missed this node's announcements.
func (e *Engine) welcome(p *peer, phase Phase) {
	e.dirty = true
	p.answer = p.answer || !p.alive
	if e.Large() && p.heard.IsZero() && (phase == Checking || phase == Listening) {
		return // it has only just started, and many may follow
	}
	for _, a := range e.addresses {
		a.owesAnnouncement = a.owesAnnouncement || a.role == Holding
	}
}

// update stores a peer's claims and reports whether any has changed in a way
// that calls for a review.
func (p *peer) update(now time.Time, claims []Claim) (changed bool) {
	if changed = !slices.EqualFunc(claims, p.latest, func(a, b Claim) bool { return a.Key == b.Key }); changed {
		p.claims, p.latest = make(map[Key]Claim, len(claims)), slices.Clone(claims)
		for _, c := range claims {
			p.claims[c.Key] = c
		}
	}
	deaf := false
	p.involvedIn = p.involvedIn[:0]
	for i := range claims {
		c := &claims[i]
		if p.latest[i] != *c {
			old := p.latest[i]
			p.claims[c.Key], p.latest[i] = *c, *c
			old.Tenure, old.Holder = c.Tenure, c.Holder
			changed = changed || old != *c
		}
		if c.Role != Standby || c.Cause != NoCause || c.Reach.troubled() {
			p.involvedIn = append(p.involvedIn, c.Key)
		}
		deaf = deaf || c.Deaf
	}
	switch {
	case !deaf:
		p.deafSince = time.Time{}
	case p.deafSince.IsZero():
		p.deafSince = now
	}
	return changed
}

// alone reports whether no peer is alive and answering.
func (e *Engine) alone(now time.Time) bool {
	return !slices.ContainsFunc(e.peers, func(p *peer) bool { return p.alive && !p.suspect(now, e.timing) })
}
