package election

import (
	"cmp"
	"slices"
	"time"
)

// overhearAll takes in what a heartbeat says of the holders that its sender has
// heard more lately than this node.
func (e *Engine) overhearAll(now time.Time, hb Heartbeat) {
	clear(e.ages)
	for _, h := range hb.Heard {
		if p := e.known(h.Node); h.Node != e.self && (p == nil || now.Sub(p.heard) > h.Age+e.timing.slack()) {
			e.ages[h.Node] = h.Age
		}
	}
	for i := range hb.Claims {
		c := &hb.Claims[i]
		if age, news := e.ages[c.Holder]; news && c.Holder != 0 && e.byKey[c.Key] != nil {
			e.overhear(now, e.byKey[c.Key], c.Holder, hb.From, now.Add(-age))
		}
	}
}

// overhear takes a witness's word that holder was in charge at a time. Only direct
// hearing is relayed, so such word ages and cannot circle.
func (e *Engine) overhear(now time.Time, a *address, holder, witness NodeID, at time.Time) {
	interval, remote := e.timing.slow(), true
	if p := e.known(holder); p != nil && !p.heard.IsZero() {
		if !p.called {
			interval = min(p.interval, interval)
		}
		remote = !p.alive && at.After(p.deadAt(e.timing))
	}
	news := watch{alive: true, heard: at, interval: interval}
	if !at.After(a.hearsay.heard) || !now.Before(news.deadAt(e.timing)) {
		return
	}
	if a.hearsay.alive && news.suspect(now, e.timing) {
		news.asks, news.asked = a.hearsay.asks, a.hearsay.asked
	}
	if !a.direct {
		e.dirty = e.dirty || !a.hearsay.alive || a.rumoured != holder
		a.remote = a.remote || remote
	}
	a.hearsay, a.rumoured, a.witness = news, holder, witness
}

// watchPeers asks the silent and buries those that do not answer.
func (e *Engine) watchPeers(now time.Time) {
	doubt := false
	for _, p := range e.peers {
		ask, died := p.advance(now, e.timing)
		p.ask = p.ask || ask
		e.dirty = e.dirty || died
		if died && !p.called {
			e.rollCall(now)
		}
		// One lost packet is settled by the first question.
		if ask && p.asks > 1 {
			e.dirty = true
			doubt = !p.called && e.inquireAfter(now, p) || doubt
		}
	}
	for _, a := range e.addresses {
		if !a.hearsay.alive {
			continue
		}
		if p := e.known(a.rumoured); p != nil && p.heard.After(a.hearsay.heard) {
			a.hearsay.alive = false // its own word is newer
		}
		ask, _ := a.hearsay.advance(now, e.timing)
		if a.direct {
			continue
		}
		e.dirty = e.dirty || !a.hearsay.alive || a.hearsay.asks > 1 && ask
		if ask {
			e.callOn(now, a.witness)
		}
		if ask && a.hearsay.asks > 1 {
			doubt = true
			for _, id := range a.last.Next { // the witness may hear the holder only at slow beats
				e.callOn(now, id)
			}
		}
	}
	if doubt {
		e.callWitnesses(now)
	}
}

// inquireAfter asks the standbys of a silent holder whether they still hear it.
// It reports whether the silence puts any address in doubt.
func (e *Engine) inquireAfter(now time.Time, p *peer) (doubt bool) {
	for _, a := range e.addresses {
		if a.holder != p.id || a.heldBesides(p) {
			continue
		}
		doubt = true
		for _, id := range a.last.Next {
			e.callOn(now, id)
		}
	}
	return doubt || p.fast
}

// callWitnesses asks a few peers that still answer. All nodes pick the same, so
// a holder and a standby that have lost each other meet there.
func (e *Engine) callWitnesses(now time.Time) {
	peers := slices.DeleteFunc(slices.Clone(e.peers), func(p *peer) bool { return !p.alive || p.suspect(now, e.timing) })
	slices.SortFunc(peers, func(a, b *peer) int { return cmp.Compare(a.id, b.id) })
	for _, p := range peers[:min(len(peers), witnesses)] {
		e.call(now, p)
	}
}

func (e *Engine) callOn(now time.Time, id NodeID) {
	if p := e.known(id); p != nil && p.alive {
		e.call(now, p)
	}
}

// askAround asks all peers or, in a large cluster, those that would take over from this node.
func (e *Engine) askAround() {
	for _, p := range e.peers {
		p.ask = p.ask || p.fast || !e.Large()
	}
}

func (e *Engine) askAll() {
	for _, p := range e.peers {
		p.ask = true
	}
}
