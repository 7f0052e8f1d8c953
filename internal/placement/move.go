package placement

import (
	"cmp"
	"slices"

	"drover/internal/order"
)

// A purpose is why a replica gets a new copy.
type purpose int

const (
	evict purpose = iota
	update
	rebalance
)

type move struct {
	old    *replica
	to     *node
	surge  bool    // the new copy can be ready before the old one stops
	change []int32 // in unevenness
}

// A condition is how a service is doing.
type condition struct {
	busy  bool // a change is under way
	sick  bool // a copy of the wanted version is not ready
	ready int
}

func (t *turn) condition() (now condition) {
	proven, lostUnproven := false, false
	for _, r := range t.copies {
		switch {
		case r.canceled:
		case r.Lost:
			lostUnproven = lostUnproven || r.live() && r.current() && r.Phase == Starting
		case !r.live() || r.successor != nil:
			now.busy, t.changing = true, t.changing || !r.node.Down
		case r.node.Down:
			now.busy = true // until it returns or is given up
		case r.serving():
			now.ready, proven = now.ready+1, proven || r.current()
		case r.current() && (r.Phase != Reserved || !r.node.Drained):
			now.sick = true
		}
	}
	now.sick = now.sick || lostUnproven && !proven
	return now
}

// improve begins at most one move, the most urgent.
func (t *turn) improve() {
	now := t.condition()
	var misplaced, outdated, rest []*replica
	for _, r := range t.copies {
		switch reason := r.node.Unable[t.Name]; {
		case !r.staying() || r.node.Down:
		case reason != "" && !r.serving() && r.current() && !r.pinned():
			if m, ok := t.findMove(r, evict); ok && !t.succeeds(r) {
				t.carryOut(m, r.Node+" cannot run it: "+reason)
				now.busy = true
			}
		case r.Phase == Reserved:
		case t.misplaced(r) != nil:
			misplaced = append(misplaced, r)
		case !r.current():
			outdated = append(outdated, r)
		default:
			rest = append(rest, r)
		}
	}
	if now.busy {
		return
	}
	if m, ok := t.bestMove(misplaced, evict, now); ok {
		t.carryOut(m, t.misplaced(m.old)())
		return
	}
	t.stranded = misplaced
	if slices.ContainsFunc(misplaced, func(r *replica) bool { return t.stays(r, now) == "" }) {
		return
	}
	// A misplaced replica that stays is still brought up to date, if its node takes it.
	outdated = append(outdated, slices.DeleteFunc(slices.Clone(misplaced), (*replica).current)...)
	if now.sick && len(outdated) > 0 {
		t.note(Note{Kind: Outdated, Node: outdated[0].Node, Text: outdated[0].Name() + " keeps its old version until the new replicas are ready"})
	}
	if now.sick {
		return
	}
	if m, ok := t.bestMove(outdated, update, now); ok {
		t.carryOut(m, "the service has a new version")
	} else if len(outdated) > 0 {
		t.explainOutdated(outdated[0], now)
	} else if m, ok := t.bestMove(rest, rebalance, now); ok {
		t.carryOut(m, "that spreads the service more evenly than "+m.old.Node)
	} else if len(rest) > 0 && !t.Everywhere {
		t.explainSkew(rest)
	}
}

// succeeds reports whether r is the new copy of a move.
func (t *turn) succeeds(r *replica) bool {
	return slices.ContainsFunc(t.copies, func(old *replica) bool { return old.successor == r && old.live() })
}

// bestMove chooses the move that does most for evenness. Unevenness is convex
// over a hierarchy, so taking the steepest move each time takes the fewest.
func (t *turn) bestMove(candidates []*replica, p purpose, now condition) (best move, found bool) {
	for _, r := range candidates {
		m, ok := t.findMove(r, p)
		if !ok || r.serving() && (now.sick && !r.current() && !t.abandoned(r) || !m.surge && !t.canSpare(r, p, now)) {
			continue
		}
		if !found || cmp.Or(order.FalseFirst(r.serving(), best.old.serving()), slices.Compare(m.change, best.change), order.FalseFirst(best.surge, m.surge), best.old.Index-r.Index) < 0 {
			best, found = m, true
		}
	}
	return best, found
}

// canSpare reports whether the service can do without a ready copy for a while.
func (t *turn) canSpare(r *replica, p purpose, now condition) bool {
	keepsMajority := now.ready >= t.want || now.ready-1 > t.want/2
	switch {
	case t.abandoned(r):
		return true
	case !keepsMajority && (t.Majority != "" || t.Data && p != evict):
		return false
	}
	return !now.sick || p == evict && r.pinned()
}

// findMove finds the best place for a copy's successor.
func (t *turn) findMove(r *replica, p purpose) (m move, found bool) {
	if r.pinned() && p != update || p == rebalance && r.needed() {
		return m, false
	}
	surges := func(n *node) bool { return !t.single() && t.refuses(n, running, nil) == nil }
	t.without(r, func() {
		inPlace := p == update && t.refuses(r.node, plan, r) == nil
		if !r.pinned() && (!inPlace || !r.needed()) {
			m.to = t.elsewhere(r, p, func(*node) bool { return true })
		}
		if inPlace && (m.to == nil || t.rank.compare(r.node.id, m.to.id) <= 0) {
			m.to = r.node
		}
		if m.to == nil {
			return
		}
		if m.surge = surges(m.to); !m.surge && !t.single() && !r.pinned() && r.serving() {
			// A worse place is taken only to spare the service an outage.
			alone := !slices.ContainsFunc(t.copies, func(o *replica) bool { return o != r && o.staying() && o.serving() })
			if n := t.elsewhere(r, p, surges); n != nil && (alone || t.rank.compare(n.id, m.to.id) <= 0) {
				m.to, m.surge = n, true
			}
		}
		m.old, m.change = r, t.rank.change(r.node.id, m.to.id)
	})
	if m.to != nil && !m.surge && !t.single() && r.serving() && !t.abandoned(r) &&
		slices.ContainsFunc(m.to.copies, func(o *replica) bool { return o.Phase == Stopping }) {
		return m, false // there may be room for both copies in a moment
	}
	return m, m.to != nil
}

// elsewhere is the best other node for r, which is not counted at the moment.
func (t *turn) elsewhere(r *replica, p purpose, also func(*node) bool) *node {
	t.rank.play(t.where)
	return t.rank.best(func(n *node) verdict {
		switch {
		case p != evict && n.Unsteady, p == rebalance && t.rank.compare(n.id, r.node.id) >= 0:
			return enough
		case n == r.node:
			return pass
		case t.unsuitable(n, plan, nil) != nil:
			return drop
		case t.overLimit(n, plan, 1) != nil || !also(n):
			return pass
		}
		return accept
	})
}

func (t *turn) carryOut(m move, reason string) {
	t.changing, t.stranded = true, nil
	t.edit(m.old, func() { m.old.successor = m.old })
	next := t.place(m.old.Index, m.to, reason)
	m.old.successor = next
	if next.Phase == Reserved || !m.old.serving() {
		t.stop(m.old, reason)
	}
}

// stays says why a misplaced copy that has nowhere to go is left running.
func (t *turn) stays(r *replica, now condition) string {
	drains := r.node.Drained && r.pinned()
	switch {
	case t.abandoned(r):
		return ""
	case r.atHome() && !drains && !t.Everywhere:
		return "its data is there"
	case !r.serving():
		return ""
	case !t.canSpare(r, evict, now):
		return "the service has too few ready replicas to spare it"
	case now.ready == 1 && !drains:
		return "it is the last ready replica, and no other node takes it"
	}
	return ""
}

// giveUp stops one misplaced copy that has nowhere to go, or explains why not.
func (t *turn) giveUp() {
	now := t.condition()
	left := slices.DeleteFunc(t.stranded, func(r *replica) bool {
		return t.misplaced(r) == nil || !t.abandoned(r) && !r.node.Drained &&
			slices.ContainsFunc(r.node.copies, func(o *replica) bool { return o.staying() && o.service.changing && o.service.rivals(t.service) })
	})
	free := slices.DeleteFunc(slices.Clone(left), func(r *replica) bool { return t.stays(r, now) != "" })
	if len(free) > 0 {
		r := free[t.victim(free)]
		if t.mayMove(r) {
			return
		}
		t.changing = true
		t.stop(r, t.misplaced(r)())
		if r.atHome() && !t.Everywhere {
			t.place(r.Index, r.node, "it waits where its data is")
		}
		return
	}
	for _, r := range left {
		note := Note{Kind: Misplaced, Node: r.Node, Text: r.Name() + " stays on " + r.Node + " although " + t.misplaced(r)() + ": " + t.stays(r, now)}
		if !r.pinned() {
			t.without(r, func() { note.Refusals = t.refusals(t.c.nodes, r) })
		}
		t.note(note)
	}
}

// mayMove reports whether some node would take r, if not at this moment.
func (t *turn) mayMove(r *replica) (may bool) {
	t.without(r, func() { may = !r.pinned() && t.elsewhere(r, evict, func(*node) bool { return true }) != nil })
	return may
}
