package election

import (
	"slices"
	"time"
)

// outbox is the state of this node's own heartbeats.
type outbox struct {
	claims    []Claim // as last composed, without tenures
	published Phase
	changed   bool // claims or phase differ from what was last sent
	renamed   bool // so do the standbys that it names
	repeats   int  // beats that still go to every peer
	nextBeat  time.Time
	nextSlow  time.Time
	slowBeats int
	wake      time.Time
}

// compose works out what this node says, and who needs to hear it often: its
// standbys, and the holders whose standby it is.
func (e *Engine) compose(now time.Time) {
	for _, p := range e.peers {
		p.fast = false
	}
	hasten := func(id NodeID) {
		if p := e.known(id); p != nil {
			p.fast = p.alive
			e.confirm(now, p)
		}
	}
	claims := make([]Claim, len(e.addresses))
	for i, a := range e.addresses {
		claims[i] = e.claim(now, a)
		if a.role.InCharge() {
			hasten(a.next[0])
			hasten(a.next[1])
		} else if a.direct && slices.Contains(a.last.Next[:], e.self) {
			hasten(a.holder)
		}
	}
	e.changed = e.changed || e.published != e.phase || !slices.EqualFunc(claims, e.claims, sameToAll)
	e.renamed = !slices.EqualFunc(claims, e.claims, func(a, b Claim) bool { return a.Next == b.Next })
	e.claims, e.published = claims, e.phase
}

// sameToAll compares what every peer must learn at once. One failure changes
// Holder or Next on nearly every node, and all would tell all.
func sameToAll(a, b Claim) bool {
	a.Holder, a.Next = b.Holder, b.Next
	return a == b
}

func (e *Engine) claim(now time.Time, a *address) Claim {
	if a.owesAnnouncement && a.role == Holding && !a.hushed && !a.aside && a.conflictSince.IsZero() {
		a.owesAnnouncement, a.unannounced = false, false
		a.announcements++
	}
	c := Claim{Key: a.key, Role: a.role, Fitness: a.local.Fitness, Preference: a.preference(now)}
	c.Reach, c.Faults = a.local.Reach, a.local.Faults
	if a.role == Draining || a.role == Offering || len(e.drainers(a)) > 0 {
		c.Via = a.local.Via
	}
	if !a.role.InCharge() {
		if a.direct && !a.last.Deaf {
			c.Holder = a.holder
		}
		if a.cause.lost() && within(now, a.entered, e.timing.turn()) {
			c.Cause = a.cause
		} else if e.contested(now, a) {
			c.Cause = Contested
		}
		c.Tried = within(now, a.trail.gaveUp, lastRetry)
		return c
	}
	if a.trail.followed {
		c.Moves = a.trail.moves
	}
	c.Ready, c.Deaf, c.Pinned, c.Ceded = a.ready, a.deaf || a.aside, a.pinned, a.local.Ceded
	c.Unannounced, c.Cause, c.Next = a.lacksClients(), a.cause, a.next
	if a.role == Offering && !a.ready {
		c.Role = Holding
	}
	return c
}

// sends returns the heartbeats that are due: to fast peers on every
// beat, to all on slow beats and after a change, and to whoever asks or is
// asked.
func (e *Engine) sends(now time.Time) []Send {
	beat, slow := !now.Before(e.nextBeat), !now.Before(e.nextSlow)
	all := e.changed || beat && e.repeats > 0
	if e.changed {
		e.changed, e.repeats = false, repeats
	} else if all {
		e.repeats--
	}
	if slow {
		e.nextSlow, e.slowBeats = now.Add(e.timing.slow()), e.slowBeats+1
	}
	var (
		sends []Send
		hb    Heartbeat
		rapid = e.repeats > 0
	)
	for i, p := range e.peers {
		wasFast := p.promised < e.timing.slow()
		due := (beat || e.renamed) && (p.fast || wasFast) || p.fast && p.promised > e.timing.Heartbeat
		due = due || slow && (!e.Large() || !p.alive || (i+e.slowBeats)%2 == 0)
		if due || all || p.ask || p.answer {
			if sends == nil {
				hb = e.heartbeat(now)
			}
			p.promised = e.timing.slow()
			if p.fast {
				p.promised = e.timing.Heartbeat
			}
			hb.Ask, hb.Interval = p.ask || !p.alive, max(p.promised, e.holdUntil.Sub(now))
			sends = append(sends, Send{To: p.id, Heartbeat: hb, Urgent: all && (p.fast || wasFast || !e.Large()) || hb.Ask || p.answer})
			p.ask, p.answer = false, false
		}
		rapid = rapid || p.promised < e.timing.slow()
	}
	e.renamed = false
	if beat {
		e.nextBeat = e.nextSlow
	}
	if rapid {
		e.nextBeat = earlier(e.nextBeat, now.Add(e.timing.Heartbeat))
	}
	return sends
}

func (e *Engine) heartbeat(now time.Time) Heartbeat {
	hb := Heartbeat{From: e.self, Phase: e.phase, Claims: slices.Clone(e.claims)}
	for i := range hb.Claims {
		if c := &hb.Claims[i]; c.Role.InCharge() {
			c.Tenure = now.Sub(e.byKey[c.Key].since)
		}
	}
	for _, p := range e.peers {
		if !p.alive {
			continue
		}
		age := now.Sub(p.heard)
		if p.onHold(e.timing) && age < p.interval {
			age = 0
		}
		hb.Heard = append(hb.Heard, Heard{Node: p.id, Age: age})
	}
	return hb
}
