package election

import "time"

// Local is what this node knows about its own ability to serve an address.
type Local struct {
	Fitness Fitness
	// Patience is how long a standby must stay fitter before it gets the
	// address. It covers checks whose results reach the nodes at different
	// times.
	Patience time.Duration
	// Faults are the reasons for Fitness. Onset is how long after a move they would
	// show, if they came with the address.
	Faults     Faults
	Onset      time.Duration
	Reach      Reach
	Preference uint8
	Ceded      bool
	Unplugged  bool // the kernel cannot have the address now, as without a carrier
	Via        Via
}

// Use is who answers when the link is asked for an address.
type Use uint8

// The results of asking.
const (
	Unasked Use = iota
	Free
	ByMember
	ByStranger
)

// Survey is what an address's link has lately shown of other hosts.
type Survey struct {
	// Use is the result of the probe that View.Probe now asks for. It must be
	// Unasked until that is in: an earlier probe's result proves nothing.
	Use   Use
	Frame time.Time // when any frame last came from another host
	IP    time.Time // when an IP packet last did
}

// address is this node's state for one floating address.
type address struct {
	key    Key
	local  Local
	survey Survey
	trail  trail
	reaching
	dispute

	role    Role
	cause   Cause
	partner NodeID    // the other node concerned in the last change
	entered time.Time // when the role began
	term    uint64    // counts changes of role
	ready   bool
	readyAt time.Time

	// As the holder.
	since            time.Time // start of its seniority
	pinned           bool
	inherited        bool // the address came straight from a member that had it
	deaf             bool
	aloneSince       time.Time
	hushed           bool      // it may not announce
	hushedUntil      time.Time // set once something is heard again
	muted            bool      // it was off the link, and may not answer ARP or NDP either
	unannounced      bool
	announcements    uint64
	owesAnnouncement bool
	victories        uint64 // conflicts won
	conflictSince    time.Time
	displacedSince   time.Time
	rivalled         bool // a peer holds it while deaf, or has just lost it
	challenged       bool // a standby says that it is contested
	overruledSince   time.Time
	better           NodeID
	betterSince      time.Time
	next             [2]NodeID

	// About the others.
	involved       []*peer // those that are more than plain standbys
	holder         NodeID  // in charge by its own or by relayed word; may be this node
	direct         bool    // the holder is heard directly
	last           Claim   // the holder's latest claim, kept through a vacancy
	predecessor    NodeID  // who made it, while the vacancy is recent
	hearsay        watch
	rumoured       NodeID
	witness        NodeID    // whose word the hearsay is
	remote         bool      // the holder has long been heard only through others
	doubtSince     time.Time // when the holder was first missed
	rivalsSince    time.Time // since when it has heard two holders
	vacantSince    time.Time
	place          int // in line for the vacancy, from 1; 0 while it cannot take it
	placeSince     time.Time
	line           []candidate // sorted while it holds
	wasDeaf        bool        // as a standby, when it last looked
	heedUntil      time.Time   // it hears again, and waits for its peers' answers
	probe, solicit bool
}

// SetLocal tells the engine how this node could serve an address.
func (e *Engine) SetLocal(key Key, l Local) {
	if a := e.byKey[key]; a != nil && a.local != l {
		a.local, e.dirty = l, true
	}
}

// SetSurvey tells the engine what an address's link has shown.
func (e *Engine) SetSurvey(key Key, s Survey) {
	if a := e.byKey[key]; a != nil {
		heard := s.IP.After(a.survey.IP) || a.hushed && s.Frame.After(a.survey.Frame)
		e.dirty = e.dirty || s.Use != a.survey.Use || a.solicit && heard
		a.survey = s
	}
}

// Applied reports that the kernel reflects the View with this term.
func (e *Engine) Applied(now time.Time, key Key, term uint64) {
	if a := e.byKey[key]; a != nil && a.term == term && !a.ready {
		a.ready, a.readyAt, e.dirty = true, now, true
	}
}

// Drained reports that the drain with this term has no connection left.
func (e *Engine) Drained(now time.Time, key Key, term uint64) {
	if a := e.byKey[key]; a != nil && a.term == term && a.role == Draining {
		e.become(now, a, Standby, Finished, a.holder)
	}
}

func (e *Engine) become(now time.Time, a *address, role Role, cause Cause, partner NodeID) {
	e.changes = append(e.changes, Change{Key: a.key, From: a.role, To: role, Cause: cause, Peer: partner})
	a.role, a.cause, a.partner, a.entered = role, cause, partner, now
	a.term++
	a.ready, a.probe, a.solicit = false, false, false
	a.wasDeaf, a.doubtSince, a.displacedSince = false, time.Time{}, time.Time{}
	a.conflictSince, a.betterSince, a.vacantSince = time.Time{}, time.Time{}, time.Time{}
	a.overruledSince, a.rivalsSince, a.challenged = time.Time{}, time.Time{}, false
	a.insisted, a.worseSince, a.answeredSince = time.Time{}, time.Time{}, time.Time{}
	if !role.InCharge() {
		a.aside, a.asides = false, 0
		a.deaf, a.hushed, a.muted = false, false, false
		a.pinned, a.owesAnnouncement, a.unannounced = false, false, false
	}
	e.dirty = true
}

// findHolder works out who is in charge of an address.
func (e *Engine) findHolder(now time.Time, a *address) {
	if a.role.InCharge() {
		a.holder, a.direct, a.predecessor = e.self, false, 0
		return
	}
	var best *peer
	for _, p := range a.involved {
		c, ok := p.claim(a.key)
		if !ok || !c.Role.InCharge() {
			continue
		}
		if c.Deaf {
			if !within(now, p.deafSince, e.timing.DownAfter) {
				continue // it had time to hear this node, so it serves nobody
			}
			e.busy = true
		}
		if best != nil && c.Role == Holding && best.claims[a.key].Role == Holding {
			if p.heard.Before(best.heard) { // it has likely been taken over from
				e.confirm(now, p)
			} else {
				e.confirm(now, best)
			}
		}
		if best == nil || outranks(p, best, a.key) {
			best = p
		}
	}
	switch {
	case best != nil:
		a.holder, a.direct, a.last, a.predecessor = best.id, true, best.claims[a.key], best.id
		a.remote = false
	case a.hearsay.alive:
		a.holder, a.direct, a.predecessor = a.rumoured, false, a.rumoured
	default:
		a.holder, a.direct = 0, false
	}
}

// outranks picks, of two claims to be in charge, the one that clients use or
// soon will.
func outranks(p, q *peer, key Key) bool {
	c, other := p.claims[key], q.claims[key]
	senior := p.heard.Add(-c.Tenure).Before(q.heard.Add(-other.Tenure))
	switch {
	case c.Deaf != other.Deaf:
		return other.Deaf
	case c.Unannounced != other.Unannounced:
		return other.Unannounced
	case c.Role == Holding && other.Role == Offering:
		return c.Ready
	case c.Role == Offering && other.Role == Holding:
		return !other.Ready
	case c.Role == Offering:
		return !senior // the older offer has been taken already
	default:
		return senior
	}
}
