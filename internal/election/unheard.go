package election

import (
	"slices"
	"time"
)

// A holder that does not hear its peers cannot be told to let go. Where it would serve
// as well, a rival that hears it yields. Otherwise the rival keeps the address or takes it
// back, and insists on it. The link carries that answer: the holder finds that another
// member goes on answering for the address, and steps aside.

// dispute is an address's state between holders of which one does not hear the other.
type dispute struct {
	// On the node that hears.
	insisted   time.Time // when it last announced against the other, in this conflict
	worseSince time.Time // since when the one of the two that should yield has been less fit
	drawnAway  time.Time // as a standby, when it last heard one holder withstand another
	reclaimed  time.Time // when it last took the address back
	reclaims   uint8     // how often it has lately

	// On the node that does not.
	aside         bool      // it neither announces nor answers, and its peers take it for deaf
	asides        uint8     // how often it has stepped aside in this tenure
	doubted       time.Time // when it last had reason to think another holder better
	answeredSince time.Time // since when another member has answered for the address
	answered      time.Time // when one last did; nobody does for a moment of each move
}

// servesWorse reports whether clients fare worse with a holder than they would with this
// node. One that is only drained still serves them.
func (a *address) servesWorse(c Claim) bool {
	return c.Fitness < a.local.Fitness && (c.Fitness != Drained || c.Faults&^(DrainFault|CaptureFault) != 0)
}

// withstands reports whether a holder stays against a rival that does not hear it. A rival
// that hears nobody is likely to lose its backends, though its checks do not show that yet.
// No offer is taken beside a rival, so the holder also yields to make way for a fitter standby.
func (e *Engine) withstands(now time.Time, a *address, p *peer, c Claim) bool {
	outdone := func(s candidate) bool { return !s.doubtful && s.fitness > a.local.Fitness }
	if c.Fitness > a.local.Fitness || !a.insisted.IsZero() && slices.ContainsFunc(a.line, outdone) {
		if a.worseSince.IsZero() {
			a.worseSince = now
		}
		return !a.insisted.IsZero() && now.Sub(a.worseSince) < a.local.Patience
	}
	a.worseSince = time.Time{}
	heard := slices.ContainsFunc(e.peers, func(q *peer) bool { return q.alive && q.hearsMe })
	return !a.insisted.IsZero() || a.servesWorse(c) || p.hearsNobody && heard
}

// insist announces again and again, as clients follow whoever has announced last.
func (a *address) insist(now time.Time) {
	if a.hushed || within(now, a.insisted, insistEvery) {
		return
	}
	if a.insisted.IsZero() {
		a.victories++
	}
	a.insisted, a.unannounced = now, false
	a.announcements++
}

// reclaim lets a standby take the address from a holder that would hand it over, if it heard this node.
// It does so at once if the rival that had the clients is gone, as the holder may not know of that.
func (e *Engine) reclaim(now time.Time, a *address) {
	p, c := e.known(a.holder), a.last
	if !a.rivalsSince.IsZero() && now.Sub(a.rivalsSince) >= e.timing.yieldWithin()+e.timing.turn() {
		a.drawnAway = now
	}
	forsaken := within(now, a.drawnAway, curedAfter) && c.Fitness <= a.local.Fitness
	worse := a.servesWorse(c) && !e.hasFitterStandby(c)
	if !a.direct || p.hearsMe || c.Role != Holding || c.Deaf || !forsaken && !worse || a.heldBesides(p) {
		a.worseSince = time.Time{}
		return
	}
	if a.worseSince.IsZero() {
		a.worseSince = now
	}
	if !within(now, a.reclaimed, 2*lastRetry) {
		a.reclaims = 0
	}
	if a.reclaims >= 2 && within(now, a.reclaimed, backOff(a.reclaims-2)) {
		return // the fault seems to follow the address
	}
	e.busy = true
	cause, wait := LessFit, reclaimAfter
	if forsaken {
		cause, wait = HolderDeaf, 0
	}
	if now.Sub(a.worseSince) < wait+time.Duration(e.ahead(a))*e.timing.turn() {
		return
	}
	e.take(now, a, cause, p.id)
	// It counts as the senior, so that the other yields as soon as it hears.
	a.since = p.heard.Add(-p.claims[a.key].Tenure - e.timing.turn())
	a.reclaimed, a.reclaims = now, min(a.reclaims+1, maxMoves)
	a.conflictSince = now
	a.insist(now)
}

// hasFitterStandby reports whether a holder can hand the address to a fitter node by itself.
func (e *Engine) hasFitterStandby(holder Claim) bool {
	c, ok := e.known(holder.Next[0]).claim(holder.Key)
	return ok && c.Fitness > holder.Fitness
}

// ahead counts the peers that come before this node in taking an address back.
func (e *Engine) ahead(a *address) (n int) {
	self := candidate{fitness: a.local.Fitness, rank: rank(a.key, e.self)}
	for _, p := range e.peers {
		if c, ok := p.claim(a.key); ok && p.id != a.holder && compareCandidates(candidate{fitness: c.Fitness, rank: rank(a.key, p.id)}, self) < 0 {
			n++
		}
	}
	return n
}

// stepAside silences a holder while a member that it does not hear answers for the address,
// if that one is likely to do better: this one is alone of three or more, or is unfit and
// hears no majority.
func (e *Engine) stepAside(now time.Time, a *address) {
	side, all := 1, max(e.expected, len(e.peers)+1)
	for _, p := range e.peers {
		if p.alive {
			side++
		}
	}
	outnumbered := 2*side <= all
	if side == 1 && all > 2 || outnumbered && a.local.Fitness < Fit {
		a.doubted = now
	}
	asks := a.aside || outnumbered && within(now, a.doubted, curedAfter)
	a.probe = a.probe || asks
	if !asks || a.deaf || a.survey.Use != ByMember {
		a.answeredSince = time.Time{}
	} else if a.answeredSince.IsZero() {
		a.answeredSince = now
	}
	if a.survey.Use != Free {
		a.answered = now
	}
	e.busy = e.busy || a.aside && a.survey.Use == Free
	switch {
	case !a.aside:
		if !a.answeredSince.IsZero() && now.Sub(a.answeredSince) >= asideAfter {
			a.aside, a.asides = true, min(a.asides+1, maxMoves)
		}
	case !within(now, a.answered, e.timing.turn()), !within(now, a.doubted, backOff(a.asides-1)):
		a.aside, a.since, a.owesAnnouncement = false, now, true
	}
}
