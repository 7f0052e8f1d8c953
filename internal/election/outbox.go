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
	repeats   int  // beats that still go to every peer
	nextBeat  time.Time
	nextSlow  time.Time
	wake      time.Time
}

// compose works out what this node says, and who needs to hear it often.
func (e *Engine) compose() {
	for _, p := range e.peers {
		p.fast = false
	}
	claims := make([]Claim, len(e.addresses))
	for i, a := range e.addresses {
		claims[i] = e.claim(a)
		circle := [3]NodeID{a.holder, a.last.Next[0], a.last.Next[1]}
		if a.role.InCharge() {
			circle = [3]NodeID{e.self, a.next[0], a.next[1]}
		}
		if a.holder == 0 || !slices.Contains(circle[:], e.self) {
			continue
		}
		for _, p := range e.peers {
			p.fast = p.fast || p.alive && slices.Contains(circle[:], p.id)
		}
	}
	e.changed = e.changed || e.published != e.phase || !slices.Equal(claims, e.claims)
	e.claims, e.published = claims, e.phase
}

func (e *Engine) claim(a *address) Claim {
	if a.owesAnnouncement && !a.hushed && a.conflictSince.IsZero() {
		a.owesAnnouncement = false
		a.announcements++
	}
	c := Claim{Key: a.key, Role: a.role, Fitness: a.local.Fitness, Preference: a.local.Preference}
	if a.role == Draining || a.role == Offering || len(e.drainers(a)) > 0 {
		c.Via = a.local.Via
	}
	if !a.role.InCharge() {
		if a.direct && !a.last.Deaf {
			c.Holder = a.holder
		}
		return c
	}
	c.Ready, c.Deaf, c.Pinned, c.Ceded = a.ready, a.deaf, a.pinned, a.local.Ceded
	c.Cause, c.Next = a.cause, a.next
	if a.role == Offering && !a.ready {
		c.Role = Holding
	}
	return c
}

// sends returns the heartbeats that are due: to a holder's circle on every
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
		e.nextSlow, e.dirty = now.Add(e.timing.slow()), true
	}
	var (
		sends []Send
		hb    Heartbeat
		rapid = e.repeats > 0
	)
	for _, p := range e.peers {
		due := beat && (p.fast || p.promised == e.timing.Heartbeat)
		if due || slow || all || p.ask || p.answer {
			if sends == nil {
				hb = e.heartbeat(now)
			}
			p.promised = e.timing.slow()
			if p.fast {
				p.promised = e.timing.Heartbeat
			}
			hb.Ask, hb.Interval = p.ask || !p.alive, max(p.promised, e.holdUntil.Sub(now))
			sends = append(sends, Send{To: p.id, Heartbeat: hb, Urgent: all || hb.Ask || p.answer})
			p.ask, p.answer = false, false
		}
		rapid = rapid || p.promised == e.timing.Heartbeat
	}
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
		if p.interval > e.timing.slow() && age < p.interval {
			age = 0 // it has asked for a hold
		}
		hb.Heard = append(hb.Heard, Heard{Node: p.id, Age: age})
	}
	return hb
}
