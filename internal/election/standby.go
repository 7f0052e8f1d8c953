package election

import (
	"slices"
	"time"
)

// standBy decides for an address that this node is not in charge of.
func (e *Engine) standBy(now time.Time, a *address) {
	a.probe, a.solicit = false, false
	e.noteRivals(now, a)
	able := e.phase == Running && a.local.Fitness != Ineligible && !now.Before(e.calmUntil)
	e.busy = e.busy || now.Before(e.calmUntil)
	if a.holder != 0 {
		a.vacantSince = time.Time{}
		if a.direct && a.last.Role == Offering && a.last.Next[0] == e.self && able && !a.heldBesides(nil) {
			offer := a.last
			e.take(now, a, offer.Cause, a.holder)
			a.pinned = offer.Pinned
			return
		}
		e.watchHolder(now, a)
		if able {
			e.reclaim(now, a)
		}
		return
	}
	a.worseSince = time.Time{}
	e.awaitTurn(now, a, able)
}

// watchHolder solicits traffic while the holder is missed, so that this node
// knows whether it is the one cut off by the time the holder is declared dead.
func (e *Engine) watchHolder(now time.Time, a *address) {
	missed := a.hearsay.suspect(now, e.timing)
	if a.direct {
		missed = e.known(a.holder).suspect(now, e.timing)
	}
	if !missed {
		a.doubtSince = time.Time{}
	} else if a.doubtSince.IsZero() {
		a.doubtSince = now
	}
	a.solicit = missed && !within(now, e.heardPeer, e.timing.Heartbeat)
	e.noteHearing(now, a, a.solicit && !a.survey.IP.After(a.doubtSince))
}

// awaitTurn takes a vacant address once those ahead in line have had time to.
func (e *Engine) awaitTurn(now time.Time, a *address, able bool) {
	if a.vacantSince.IsZero() {
		a.vacantSince, a.place = now, 0
		if a.doubtSince.IsZero() {
			a.doubtSince = now.Add(-e.timing.turn()) // nobody was missed, so any recent sign will do
		}
	}
	stale := now.Sub(a.vacantSince) >= e.timing.turn()
	if stale && a.role == Draining {
		e.become(now, a, Standby, Abandoned, 0)
		return
	}
	ineligible := a.local.Fitness == Ineligible && e.phase != Checking
	if stale || ineligible {
		a.predecessor, a.remote = 0, false // another node may have it by the time this one acts
	}
	e.busy = e.busy || a.role == Draining
	if ineligible {
		a.place = 0
		return
	}
	deaf := e.hearsNothing(now, a)
	e.noteHearing(now, a, deaf)
	a.probe = deaf || a.predecessor == 0 && a.survey.Use == ByStranger
	// Soliciting slows down as it lasts, so a new one is begun for each new sign.
	a.solicit = deaf || e.alone(now) && !within(now, a.survey.IP, e.timing.turn()/2)
	if !able || a.predecessor == 0 && (a.survey.Use == ByStranger || deaf && a.survey.Use == ByMember) {
		a.place = 0 // only news can change this, so there is no time to watch
		return
	}
	e.busy = true
	e.findPlace(now, a)
	waited, turn := now.Sub(a.placeSince), e.timing.turn()+e.allowed(now)
	// A probe is a broadcast, so a node far back in line waits with it.
	a.probe = a.probe || a.predecessor == 0 && waited >= time.Duration(a.place-probers)*turn
	if waited < time.Duration(a.place-1)*turn || !e.mayTake(now, a, deaf, waited) {
		return
	}
	frames := e.recent(now, a, a.survey.Frame)
	e.take(now, a, e.vacancyCause(a), a.predecessor)
	a.deaf, a.unannounced = deaf, deaf
	if deaf {
		a.aloneSince = now
		a.hushed, a.owesAnnouncement = !frames, frames
	}
}

// findPlace notes this node's place in line, and calls on those that matter.
//
// With no predecessor to name the order, a new place starts the wait anew: the
// node that was ahead may be acting on the old line at this moment.
func (e *Engine) findPlace(now time.Time, a *address) {
	self := a.line[slices.IndexFunc(a.line, func(c candidate) bool { return c.id == e.self })]
	place := 1
	for _, c := range a.line {
		if compareCandidates(c, self) >= 0 {
			continue
		}
		place++
		if a.place == 0 {
			e.callOn(now, c.id)
		}
	}
	if a.place == 0 && a.predecessor == 0 {
		e.askAll()
	}
	if a.place == 0 || a.place != place && a.predecessor == 0 {
		a.placeSince = now
	}
	a.place = place
}

// mayTake is the last check before a vacant address is taken.
func (e *Engine) mayTake(now time.Time, a *address, deaf bool, waited time.Duration) bool {
	if a.predecessor == 0 && (waited < e.timing.DownAfter || a.survey.Use == Unasked) {
		return false // peers and link have not been asked yet
	}
	if !deaf {
		return !now.Before(a.heedUntil)
	}
	// ARP gets past a firewall that drops everything else. A node that hears
	// only frames is likely the one at fault, unless nobody answers for the
	// address.
	return a.survey.Use == Free || a.predecessor != 0 && !e.recent(now, a, a.survey.Frame)
}

// noteHearing makes a standby that hears the link again ask its peers again.
// The questions that went unanswered while it was deaf prove nothing.
func (e *Engine) noteHearing(now time.Time, a *address, deaf bool) {
	if a.wasDeaf && !deaf && !within(now, e.heardPeer, e.timing.Heartbeat) {
		a.heedUntil = now.Add(e.timing.Heartbeat)
		e.askAll()
	}
	a.wasDeaf = deaf
}

// hearsNothing reports whether no peer and no IP packet has been heard since
// the holder fell silent.
func (e *Engine) hearsNothing(now time.Time, a *address) bool {
	return !e.recent(now, a, e.heardPeer) && !e.recent(now, a, a.survey.IP)
}

// recent reports whether a sign of life is new enough to count in a vacancy.
func (e *Engine) recent(now time.Time, a *address, sign time.Time) bool {
	return sign.After(a.doubtSince) && within(now, sign, e.timing.turn())
}

func (e *Engine) vacancyCause(a *address) Cause {
	p := e.known(a.predecessor)
	if a.predecessor == 0 {
		return Vacant
	}
	if c, ok := p.claim(a.key); ok && c.Deaf {
		return HolderDeaf
	} else if ok || p != nil && p.phase == Gone {
		return Unable
	}
	return HolderSilent
}

// heldBesides reports whether any peer but the given one holds the address.
func (a *address) heldBesides(except *peer) bool {
	return slices.ContainsFunc(a.involved, func(p *peer) bool {
		c, ok := p.claim(a.key)
		return ok && p != except && c.Role == Holding && !c.Deaf
	})
}

func (e *Engine) take(now time.Time, a *address, cause Cause, from NodeID) {
	a.inherited = from != 0 && !a.last.Ceded
	var last Claim
	if from != 0 {
		last = a.last
	}
	a.trail.inherit(now, last)
	e.become(now, a, Holding, cause, from)
	a.since, a.owesAnnouncement = now, true
	a.aloneSince, a.hushedUntil = time.Time{}, time.Time{}
	a.hearsay.alive, a.remote, a.next = false, false, [2]NodeID{}
}
