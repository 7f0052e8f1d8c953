package election

import (
	"slices"
	"time"
)

// peer is what this node knows of another one from hearing it directly.
type peer struct {
	id NodeID
	watch
	phase   Phase
	claims  map[Key]Claim
	hearsMe bool
	// deafSince is when it began to claim an address while hearing nothing.
	deafSince time.Time
	shunned   time.Time

	fast     bool          // it shares an address with this node as holder or standby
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
	e.peers = slices.DeleteFunc(e.peers, func(p *peer) bool { return p.id == id && !p.alive })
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
	e.peers = append(e.peers, p)
	return p
}

func (e *Engine) known(id NodeID) *peer {
	for _, p := range e.peers {
		if p.id == id {
			return p
		}
	}
	return nil
}

// claim returns what a live peer says about an address.
func (p *peer) claim(key Key) (Claim, bool) {
	if p == nil || !p.alive {
		return Claim{}, false
	}
	c, ok := p.claims[key]
	return c, ok
}

// Receive takes in a heartbeat. Call Step afterwards.
func (e *Engine) Receive(now time.Time, hb Heartbeat) {
	p := e.peer(hb.From)
	if p == nil {
		return
	}
	e.heardPeer = now
	if hb.Phase == Gone {
		e.dirty = e.dirty || p.alive
		p.alive, p.heard, p.phase = false, now, Gone
		return
	}
	if !p.alive {
		e.welcome(p)
	}
	p.hear(now, hb.Interval)
	p.answer = p.answer || hb.Ask
	hearsMe := slices.ContainsFunc(hb.Heard, func(h Heard) bool { return h.Node == e.self })
	if p.update(now, hb.Claims) || p.phase != hb.Phase || p.hearsMe != hearsMe {
		e.dirty = true
	}
	p.phase, p.hearsMe = hb.Phase, hearsMe
	for _, c := range hb.Claims {
		if a := e.byKey[c.Key]; a != nil && c.Holder != 0 && c.Holder != e.self {
			e.overhear(now, a, c.Holder, hb.Heard)
		}
	}
}

// welcome handles a peer that was dead or unknown. While it was away it may
// have drawn clients to itself without this node's knowing.
func (e *Engine) welcome(p *peer) {
	e.dirty = true
	p.answer = true
	if p.heard.IsZero() || p.phase == Gone {
		return
	}
	for _, a := range e.addresses {
		a.owesAnnouncement = a.owesAnnouncement || a.role == Holding
	}
}

// update stores a peer's claims and reports whether any has changed.
func (p *peer) update(now time.Time, claims []Claim) (changed bool) {
	if changed = len(claims) != len(p.claims); changed || p.claims == nil {
		p.claims = make(map[Key]Claim, len(claims))
	}
	deaf := false
	for _, c := range claims {
		old, ok := p.claims[c.Key]
		old.Tenure = c.Tenure
		changed = changed || !ok || old != c
		p.claims[c.Key] = c
		deaf = deaf || c.Deaf
	}
	if len(p.claims) > len(claims) { // one key has replaced another
		p.claims = nil
		return p.update(now, claims)
	}
	switch {
	case !deaf:
		p.deafSince = time.Time{}
	case p.deafSince.IsZero():
		p.deafSince = now
	}
	return changed
}

// overhear takes a third node's word that holder is in charge. Only direct
// hearing is relayed, so such word ages and cannot circle.
func (e *Engine) overhear(now time.Time, a *address, holder NodeID, heard []Heard) {
	i := slices.IndexFunc(heard, func(h Heard) bool { return h.Node == holder })
	if i < 0 {
		return
	}
	at, interval := now.Add(-heard[i].Age), e.timing.slow()
	if p := e.known(holder); p != nil && !p.heard.IsZero() {
		if !at.After(p.heard.Add(e.timing.slack())) {
			return // this node has heard as much itself
		}
		interval = min(p.interval, interval)
	}
	news := watch{alive: true, heard: at, interval: interval}
	if !at.After(a.hearsay.heard) || !now.Before(news.deadAt(e.timing)) {
		return
	}
	if a.hearsay.alive && news.suspect(now, e.timing) {
		news.asks, news.asked = a.hearsay.asks, a.hearsay.asked
	}
	e.dirty = e.dirty || !a.hearsay.alive || a.rumoured != holder
	a.hearsay, a.rumoured = news, holder
}

// watchPeers asks the silent and buries those that do not answer.
func (e *Engine) watchPeers(now time.Time) {
	askAll := false
	for _, p := range e.peers {
		ask, died := p.advance(now, e.timing)
		p.ask = p.ask || ask
		e.dirty = e.dirty || died || ask
		askAll = askAll || ask && p.inCharge()
	}
	for _, a := range e.addresses {
		if p := e.known(a.rumoured); a.hearsay.alive && p != nil && p.heard.After(a.hearsay.heard) {
			a.hearsay.alive = false // its own word is newer
			e.dirty = true
		}
		ask, died := a.hearsay.advance(now, e.timing)
		e.dirty = e.dirty || died
		askAll = askAll || ask
	}
	if askAll {
		for _, p := range e.peers {
			p.ask = p.ask || p.alive
		}
	}
}

func (p *peer) inCharge() bool {
	for _, c := range p.claims {
		if c.Role.InCharge() {
			return true
		}
	}
	return false
}

// alone reports whether no peer is alive and answering.
func (e *Engine) alone(now time.Time) bool {
	return !slices.ContainsFunc(e.peers, func(p *peer) bool { return p.alive && !p.suspect(now, e.timing) })
}
