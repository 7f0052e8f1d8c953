package election

import (
	"errors"
	"slices"
	"time"
)

// Why a move is refused.
var (
	ErrNotHolder = errors.New("this node does not hold it")
	ErrNoStandby = errors.New("no other node can hold it")
	ErrLessFit   = errors.New("it would come straight back, as the holder is fitter")
)

// Move hands an address that this node holds to another node, or to its first
// standby if to is zero. It returns the node that it chose.
func (e *Engine) Move(now time.Time, key Key, to NodeID) (NodeID, error) {
	a := e.byKey[key]
	if a == nil || a.role != Holding {
		return 0, ErrNotHolder
	}
	i := slices.IndexFunc(a.line, func(c candidate) bool {
		p := e.known(c.id)
		return p != nil && p.phase == Running && !c.doubtful && (c.id == to || to == 0 && !within(now, p.shunned, shunFor))
	})
	if i < 0 {
		return 0, ErrNoStandby
	}
	if a.line[i].fitness < a.local.Fitness {
		return a.line[i].id, ErrLessFit
	}
	e.beginOffer(now, a, a.line[i].id, Moved)
	return a.partner, nil
}

func (e *Engine) beginOffer(now time.Time, a *address, to NodeID, cause Cause) {
	e.become(now, a, Offering, cause, to)
	a.pinned = cause == Moved
	if a.next[0] != to {
		a.next = [2]NodeID{to, a.next[0]}
	}
}

// offer decides for an address that this node has offered. The offer goes out
// only once the kernel has stopped answering ARP and sending resets for it.
func (e *Engine) offer(now time.Time, a *address) {
	e.busy = true
	waited := now.Sub(a.entered)
	for _, p := range a.involved {
		if c, ok := p.claim(a.key); ok && c.Role == Holding && !c.Deaf {
			if c.Ready || waited > readyWithin {
				e.become(now, a, Draining, a.cause, p.id)
			}
			return
		}
	}
	heir := e.known(a.partner)
	c, ok := heir.claim(a.key)
	if ok && c.Role == Offering && heir.heard.Add(-c.Tenure).After(a.entered) {
		// It took the address and is already passing it on.
		e.become(now, a, Draining, a.cause, heir.id)
		return
	}
	if ok && c.Fitness != Ineligible && heir.phase == Running {
		if !a.ready && waited < readyWithin || now.Sub(a.readyAt) < e.timing.turn() {
			return
		}
		heir.shunned = now
	}
	e.become(now, a, Holding, OfferFailed, a.partner)
	a.pinned, a.owesAnnouncement = false, true
}

// Tenure is an address that a node holds, as handed to its next incarnation.
type Tenure struct {
	Key    Key           `json:"key"`
	Held   time.Duration `json:"held"`
	Cause  Cause         `json:"cause"`
	From   NodeID        `json:"from"`
	Pinned bool          `json:"pinned"`
	Ceded  bool          `json:"ceded"`
}

// Tenures lists what this node holds.
func (e *Engine) Tenures(now time.Time) []Tenure {
	var held []Tenure
	for _, a := range e.addresses {
		if a.role == Holding {
			held = append(held, Tenure{a.key, now.Sub(a.since), a.cause, a.partner, a.pinned, a.local.Ceded})
		}
	}
	return held
}

// Resume makes a new engine go on holding what its predecessor held, while the
// peers bear with the silence that Hold asked for.
func (e *Engine) Resume(now time.Time, held []Tenure) {
	for _, t := range held {
		if a := e.byKey[t.Key]; a != nil {
			a.role, a.cause, a.partner, a.entered = Holding, t.Cause, t.From, now
			a.since, a.pinned, a.inherited = now.Add(-t.Held), t.Pinned, !t.Ceded
			a.term++
		}
	}
	e.dirty = true
}
