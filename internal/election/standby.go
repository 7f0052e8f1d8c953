package election

import (
	"slices"
	"time"
)

// standBy decides for an address that this node is not in charge of.
func (e *Engine) standBy(now time.Time, a *address) {
	a.probe, a.stir = false, false
	able := e.phase == Running && a.local.Fitness != Ineligible && !now.Before(e.calmUntil)
	e.busy = e.busy || now.Before(e.calmUntil)
	if a.holder != 0 {
		a.vacantSince = time.Time{}
		if a.direct && a.last.Role == Offering && a.last.Next[0] == e.self && able && !e.taken(a) {
			offer := a.last
			e.take(now, a, offer.Cause, a.holder)
			a.pinned = offer.Pinned
			return
		}
		// Whether this node is the one cut off must be known by the time the
		// holder is declared dead.
		a.stir = e.alone(now) && e.known(a.holder) != nil && e.known(a.holder).suspect(now, e.timing)
		return
	}

	if a.vacantSince.IsZero() {
		a.vacantSince = now
		for _, p := range e.peers {
			e.callOn(now, p)
		}
	}
	vacant := now.Sub(a.vacantSince)
	if vacant > e.timing.turn() {
		a.predecessor = 0 // too long ago to trust that nobody else has it
		if a.role == Draining {
			e.become(now, a, Standby, Abandoned, 0)
			return
		}
	}
	if a.local.Fitness == Ineligible && e.phase != Checking {
		if a.role == Draining {
			e.busy = true
		} else {
			a.vacantSince, a.predecessor = time.Time{}, 0
		}
		return
	}
	e.busy = true
	deaf := e.hearsNothing(now, a)
	a.probe, a.stir = a.predecessor == 0 || deaf, e.alone(now)
	if !able || a.predecessor == 0 && a.survey.Use == ByStranger {
		a.vacantSince = now // everyone's turn counts from when it could begin
		return
	}
	place := slices.IndexFunc(a.line, func(c candidate) bool { return c.id == e.self })
	if vacant < time.Duration(place)*e.timing.turn() || !e.mayTake(now, a, deaf, vacant) {
		return
	}
	e.take(now, a, e.vacancyCause(a), a.predecessor)
	a.deaf = deaf
	if deaf {
		a.aloneSince = now.Add(-e.timing.DownAfter)
		a.hushed = !within(now, a.survey.Frame, e.timing.turn())
		a.owesAnnouncement = !a.hushed
	}
}

// callOn asks a peer and gives it no longer to answer than a standby has, so
// that a dead node ahead in line is found out quickly.
func (e *Engine) callOn(now time.Time, p *peer) {
	p.ask = true
	if p.alive && p.interval <= e.timing.slow() {
		p.interval = min(p.interval, now.Sub(p.heard))
	}
}

// mayTake is the last check before a vacant address is taken.
func (e *Engine) mayTake(now time.Time, a *address, deaf bool, vacant time.Duration) bool {
	if a.predecessor == 0 && (vacant < e.timing.DownAfter || a.survey.Use == Unasked) {
		return false // peers and link have not been asked yet
	}
	if !deaf {
		return true
	}
	// ARP gets past a firewall that drops everything else. A node that hears
	// only frames is likely the one at fault, unless nobody answers for the
	// address.
	return a.survey.Use == Free || a.predecessor != 0 && !within(now, a.survey.Frame, e.timing.turn())
}

// hearsNothing reports whether no peer and no IP packet has been heard since
// the holder fell silent.
func (e *Engine) hearsNothing(now time.Time, a *address) bool {
	recently := e.timing.grace() - e.timing.slack()
	if a.predecessor == 0 {
		recently = e.timing.turn()
	}
	return e.alone(now) && !within(now, e.heardPeer, recently) && !within(now, a.survey.IP, recently)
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

// taken reports whether a peer already holds the address.
func (e *Engine) taken(a *address) bool {
	return slices.ContainsFunc(e.peers, func(p *peer) bool {
		c, ok := p.claim(a.key)
		return ok && c.Role == Holding && !c.Deaf
	})
}

func (e *Engine) take(now time.Time, a *address, cause Cause, from NodeID) {
	a.inherited = from != 0 && !a.last.Ceded
	e.become(now, a, Holding, cause, from)
	a.since, a.owesAnnouncement = now, true
	a.aloneSince, a.hushedUntil = time.Time{}, time.Time{}
	a.hearsay.alive, a.next = false, [2]NodeID{}
}
