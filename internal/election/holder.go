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
		return
	}
	if e.contest(now, a) {
		return
	}
	if e.phase == Running {
		e.seekBetter(now, a)
	}
}

// listen keeps track of whether a holder without peers hears anything at all.
func (e *Engine) listen(now time.Time, a *address) {
	// A node may know that it is deaf before its slower peers have timed out.
	lonely := !slices.ContainsFunc(e.peers, func(p *peer) bool { return p.alive }) ||
		a.deaf && !e.heardPeer.After(a.aloneSince)
	switch {
	case !lonely:
		a.aloneSince = time.Time{}
	case a.aloneSince.IsZero():
		a.aloneSince = now
	}
	hears := !lonely || a.survey.IP.After(a.aloneSince)
	frames := hears || a.survey.Frame.After(a.aloneSince)
	a.solicit, a.probe = !hears, a.deaf
	switch {
	case hears && a.deaf:
		a.deaf = false
		e.hearAgain(now, a)
	case !hears && !a.deaf && now.Sub(a.aloneSince) < e.timing.DownAfter:
		e.busy = true
	case !hears && !a.deaf:
		a.deaf, a.hushed, a.hushedUntil = true, !frames, time.Time{}
	case frames && a.hushed && a.hushedUntil.IsZero():
		e.hearAgain(now, a)
	}
	if a.hushed && !a.hushedUntil.IsZero() {
		e.busy = true
		if !lonely {
			a.hushedUntil = earlier(a.hushedUntil, now.Add(e.timing.DownAfter))
		}
		if !now.Before(a.hushedUntil) {
			a.hushed, a.hushedUntil, a.owesAnnouncement = false, time.Time{}, true
		}
	}
}

// displaced reports whether a deaf holder must give way to a member that answers
// for the address. One with clients first waits to hear more: ARP may just be
// the first thing to get through after an outage of the whole link.
func (e *Engine) displaced(now time.Time, a *address) bool {
	if !a.deaf || a.survey.Use != ByMember {
		a.displacedSince = time.Time{}
		return false
	}
	if a.displacedSince.IsZero() {
		a.displacedSince = now
	}
	e.busy = true
	return a.unannounced || now.Sub(a.displacedSince) >= e.timing.DownAfter
}

// hearAgain handles the end of a holder's isolation. It served nobody
// meanwhile, so a node that took over has the better right. After a long
// isolation either may have restarted, and is then heard only at a slow beat.
func (e *Engine) hearAgain(now time.Time, a *address) {
	a.standAnew(now, e.timing.DownAfter+min(now.Sub(a.aloneSince), e.timing.slow()))
	e.askAll()
}

// contest settles a conflict with other holders, and reports whether there
// still is one that this node has lost or must wait out.
func (e *Engine) contest(now time.Time, a *address) bool {
	conflict, rivalled := false, false
	for _, p := range a.involved {
		c, ok := p.claim(a.key)
		rivalled = rivalled || c.Deaf || c.Cause.lost()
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
		conflict = true
	}
	// Such a rival may have announced without ever being seen in a conflict.
	a.owesAnnouncement, a.rivalled = a.owesAnnouncement || rivalled != a.rivalled, rivalled
	if conflict {
		e.busy = true
	} else if !a.conflictSince.IsZero() {
		a.conflictSince, a.owesAnnouncement = time.Time{}, true
		a.victories++
	}
	return conflict
}

// losesTo applies the rule that the longer-standing holder stays.
//
// Each side sees the other's tenure shortened by the network's delay, so near a
// tie both could think themselves senior. The margin goes to the better rank
// and makes it impossible for both to yield; when neither does, the worse rank
// gives way after a while.
//
// A holder that never announced has no clients, and yields to one that did. So
// an outage of the whole switch moves nothing.
func (e *Engine) losesTo(now time.Time, a *address, p *peer, c Claim) Cause {
	lead := p.heard.Sub(a.since) - c.Tenure
	margin, lasted := e.timing.Heartbeat, now.Sub(a.conflictSince)
	outranked := rank(a.key, p.id) > rank(a.key, e.self)
	junior := lead < -margin || outranked && lead < margin
	if a.unannounced != c.Unannounced {
		junior = a.unannounced
	}
	switch {
	case junior:
		return Junior
	case lasted < 3*e.timing.DownAfter || p.suspect(now, e.timing):
		return NoCause
	case !p.hearsMe:
		return Unheard // so it will never be the one to yield
	case outranked:
		return Junior
	}
	return NoCause
}

// seekBetter offers the address to a standby that would do better.
func (e *Engine) seekBetter(now time.Time, a *address) {
	i := slices.IndexFunc(a.line, func(c candidate) bool { return e.approachable(now, c) })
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
