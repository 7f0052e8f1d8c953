package election

import (
	"slices"
	"time"
)

// A holder that has been cut off may have a successor, which has the clients by
// now. So it comes back as a starting node does: it asks its peers and the link
// before it announces the address or answers for it. Meanwhile it serves the
// clients that still send to it.

// listen keeps track of whether a holder without peers hears anything at all.
func (e *Engine) listen(now time.Time, a *address) {
	missed := e.missesAll(now)
	// A node may know that it is deaf before its slower peers have timed out.
	lonely := missed || !slices.ContainsFunc(e.peers, func(p *peer) bool { return p.alive }) ||
		!a.aloneSince.IsZero() && !e.heardPeer.After(a.aloneSince)
	switch {
	case !lonely:
		a.aloneSince = time.Time{}
	case a.aloneSince.IsZero():
		a.aloneSince = now
	}
	hears := !lonely || a.survey.IP.After(a.aloneSince)
	frames := hears || a.survey.Frame.After(a.aloneSince)
	// It must know before a standby takes over, as the link may be back right then.
	overdue := missed && now.After(a.aloneSince) && !within(now, e.heardPeer, e.timing.grace())
	wasDeaf := a.deaf
	a.deaf = !hears && (a.deaf || overdue || now.Sub(a.aloneSince) >= e.timing.DownAfter)
	switch {
	case a.local.Unplugged, a.deaf && !frames:
		a.hushed, a.hushedUntil = true, time.Time{}
		a.muted = e.expected > 1 || len(e.peers) > 0
	case wasDeaf && !a.deaf, a.hushed && a.hushedUntil.IsZero():
		e.hearAgain(now, a)
	}
	e.endHush(now, a, lonely)
	e.busy = e.busy || !hears && !a.deaf
	a.solicit, a.probe = !hears, a.deaf || a.muted
}

// missesAll reports whether a peer that should be heard at every beat is late,
// and no other has spoken either.
func (e *Engine) missesAll(now time.Time) bool {
	if within(now, e.heardPeer, e.timing.Heartbeat) || now.Before(e.calmUntil) {
		return false
	}
	return slices.ContainsFunc(e.peers, func(p *peer) bool { return p.fast && p.suspect(now, e.timing) })
}

// hearAgain handles the end of a holder's isolation. After a long one either side
// may have restarted, and is then heard only at a slow beat.
func (e *Engine) hearAgain(now time.Time, a *address) {
	a.standAnew(now, e.timing.DownAfter+min(now.Sub(a.aloneSince), e.timing.slow()))
	e.askAll()
}

// standAnew restarts a holder's seniority, and keeps it from announcing until a
// rival has had time to speak. A muted holder yields to any that has clients, so it
// keeps its seniority for now, against those that took the address while cut off too.
func (a *address) standAnew(now time.Time, hush time.Duration) {
	a.hushed, a.hushedUntil = true, now.Add(hush)
	if !a.muted {
		a.since = now
	}
}

// endHush lets a holder announce again once nobody has spoken against it.
func (e *Engine) endHush(now time.Time, a *address, lonely bool) {
	if !a.hushed || a.hushedUntil.IsZero() {
		return
	}
	if !lonely {
		a.hushedUntil = earlier(a.hushedUntil, now.Add(e.timing.DownAfter))
	}
	if now.Before(a.hushedUntil) {
		e.busy = true
		return
	}
	if a.muted && e.mayHaveSuccessor(a) {
		return
	}
	if a.muted {
		a.since = now
	}
	a.hushed, a.muted, a.hushedUntil, a.owesAnnouncement = false, false, time.Time{}, true
}

// mayHaveSuccessor reports whether a node that this one does not hear seems to hold the address.
func (e *Engine) mayHaveSuccessor(a *address) bool {
	unheard := len(e.peers)+1 < e.expected || slices.ContainsFunc(e.peers, func(p *peer) bool { return !p.alive })
	return unheard && (a.hearsay.alive || a.survey.Use == Unasked || a.survey.Use == ByMember)
}

// lacksClients reports whether a holder cannot count on clients sending to it.
func (a *address) lacksClients() bool { return a.unannounced || a.muted || a.aside }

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
