package election

import (
	"slices"
	"time"
)

// hold decides for an address that this node holds.
func (e *Engine) hold(now time.Time, a *address) {
	a.next = e.standbys(a)
	e.listen(now, a)
	if e.displaced(now, a) {
		e.become(now, a, Standby, Displaced, 0)
		a.doubtSince = a.aloneSince // what it heard before proves nothing
		return
	}
	if e.overruled(now, a) {
		e.become(now, a, Standby, Junior, a.rumoured)
		return
	}
	e.stepAside(now, a)
	if e.contest(now, a) {
		return
	}
	e.traceFault(now, a)
	if e.phase == Running {
		e.seekBetter(now, a)
	}
}

// contest settles a conflict with other holders, and reports whether there
// still is one that this node has lost or must wait out.
func (e *Engine) contest(now time.Time, a *address) bool {
	conflict, rivalled, challenged := false, false, false
	for _, p := range a.involved {
		c, ok := p.claim(a.key)
		rivalled = rivalled || c.Deaf || c.Cause.lost()
		challenged = challenged || c.Cause == Contested
		if !ok || c.Role != Holding || c.Deaf {
			continue
		}
		if a.conflictSince.IsZero() {
			a.conflictSince, p.ask = now, true
		}
		if cause := e.losesTo(now, a, p, c); cause != NoCause {
			e.become(now, a, Standby, cause, p.id)
			return true
		}
		if !p.hearsMe && e.overdue(now, a, p) {
			a.insist(now)
		}
		conflict = true
	}
	// Such a rival may have announced without ever being seen in a conflict.
	a.owesAnnouncement, a.rivalled = a.owesAnnouncement || rivalled != a.rivalled, rivalled
	if conflict {
		e.busy = true
	} else if !a.conflictSince.IsZero() || a.challenged && !challenged {
		a.conflictSince, a.owesAnnouncement = time.Time{}, true
		a.insisted, a.worseSince = time.Time{}, time.Time{}
		a.victories++
	}
	a.challenged = challenged
	return conflict
}

// losesTo applies the rule that the longer-standing holder stays.
//
// Each side sees the other's tenure shortened by the network's delay, so near a
// tie both could think themselves senior. The margin goes to the better rank
// and makes it impossible for both to yield; when neither does, the worse rank
// gives way after a while.
//
// A holder that has not announced since it was off the link yields to one that
// has. After an outage of the whole switch none has, so nothing moves.
func (e *Engine) losesTo(now time.Time, a *address, p *peer, c Claim) Cause {
	lead := p.heard.Sub(a.since) - c.Tenure
	margin := e.timing.Heartbeat
	outranked := rank(a.key, p.id) > rank(a.key, e.self)
	junior := lead < -margin || outranked && lead < margin
	if a.lacksClients() != c.Unannounced {
		junior = a.lacksClients()
	}
	switch {
	case junior:
		return Junior
	case !e.overdue(now, a, p), !p.hearsMe && e.withstands(now, a, p, c):
		return NoCause
	case !p.hearsMe:
		return Unheard // so it will never be the one to yield
	case outranked:
		return Junior
	}
	return NoCause
}

// overdue reports whether a living rival has had time to yield.
func (e *Engine) overdue(now time.Time, a *address, p *peer) bool {
	return now.Sub(a.conflictSince) >= e.timing.yieldWithin() && !p.suspect(now, e.timing)
}

// seekBetter offers the address to a standby that would do better.
func (e *Engine) seekBetter(now time.Time, a *address) {
	i := slices.IndexFunc(a.line, func(c candidate) bool { return e.approachable(now, c) && a.helps(c) })
	a.trail.stuck = slices.ContainsFunc(a.line, func(c candidate) bool { return c.fitness > a.local.Fitness && !a.helps(c) })
	if i >= 0 && a.line[i].fitness > a.local.Fitness {
		a.trail.stuck = false
	}
	if i < 0 {
		a.betterSince = time.Time{}
		waiting := slices.ContainsFunc(a.line, func(c candidate) bool {
			p := e.known(c.id)
			return p.hearsMe && !within(now, p.shunned, shunFor)
		})
		if a.local.Fitness == Ineligible && !waiting {
			e.become(now, a, Standby, Unable, 0)
		}
		return
	}
	best := a.line[i]
	cause, patience := a.reasonToLeave(best)
	if cause == NoCause {
		a.betterSince = time.Time{}
		return
	}
	if a.betterSince.IsZero() || a.better != best.id {
		a.better, a.betterSince = best.id, now
	}
	if now.Sub(a.betterSince) < patience {
		e.busy = true
		return
	}
	a.giveUp(now)
	e.beginOffer(now, a, best.id, cause)
}

func (a *address) reasonToLeave(to candidate) (Cause, time.Duration) {
	switch own := a.local.Fitness; {
	case own == Ineligible:
		return Unable, 0
	case to.fitness > own && own == Drained:
		return HolderDrained, 0
	case to.fitness > own:
		return LessFit, a.local.Patience
	case to.captured() && a.local.Faults&CaptureFault == 0: // it would fail as the holder
	case to.fitness == own && to.preference > a.local.Preference && !a.pinned:
		return Preferred, preferAfter
	}
	return NoCause, 0
}

// approachable reports whether an offer to a peer is likely to be taken.
func (e *Engine) approachable(now time.Time, c candidate) bool {
	p := e.known(c.id)
	return !c.doubtful && p.phase == Running && !p.suspect(now, e.timing) && !within(now, p.shunned, shunFor)
}
