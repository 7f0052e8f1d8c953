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
	busy    bool // a change is under way
	away    bool // a copy is on a node that is down, until that returns or is given up
	sick    bool // a copy of the wanted version is not ready, or a good one not yet
	coming  bool // one of those has not failed
	proving bool // a new copy is ready, but has not been for long enough
	ready   int
	shaky   int // those of the ready copies that have failed, and are not expected to stay so
}

// judging is the condition by which a copy's loss is judged. One that works does not
// give way on the strength of one that keeps failing.
func (now condition) judging(r *replica) condition {
	if !r.Failed {
		now.ready, now.shaky = now.ready-now.shaky, 0
	}
	return now
}

func (t *turn) condition() (now condition) {
	proven, lostUnproven := false, false
	for _, r := range t.copies {
		switch {
		case r.canceled:
		case r.Lost:
			lostUnproven = lostUnproven || r.live() && r.current() && r.Phase == Starting
		case r.live() && r.extra():
		case r.Phase == Leaving && r.node.Drained: // its guests may have to stay for long
		case r.node.Down:
			now.away = true
		case !r.live() || r.successor != nil:
			now.busy, t.changing = true, true
		case r.serving():
			now.ready, proven = now.ready+1, proven || r.current()
			now.proving = now.proving || r.current() && !r.accepted()
			if r.Failed {
				now.shaky++
			}
		case r.Phase == Reserved && r.node.Drained:
		case r.current(), r.good() && r.Phase != Unready && !r.Failed:
			now.sick, now.coming = true, now.coming || !r.Failed
		}
	}
	now.sick = now.sick || lostUnproven && !proven
	return now
}

// improve rescues the replicas that fail, or begins at most one move, the most urgent.
func (t *turn) improve() {
	now := t.condition()
	var misplaced, outdated, rest []*replica
	for _, r := range t.copies {
		switch {
		case !r.staying() || r.node.Down:
		case t.rescue(r):
			now.busy = true
		case r.Phase == Reserved:
		case t.misplaced(r) != nil:
			if r.node.Drained || !now.away {
				misplaced = append(misplaced, r)
			}
		case !r.current():
			outdated = append(outdated, r)
		default:
			rest = append(rest, r)
		}
	}
	if now.busy || t.evict(misplaced, now) || now.away {
		return
	}
	// A misplaced replica that stays is still brought up to date, if its node takes it.
	outdated = append(outdated, slices.DeleteFunc(misplaced, (*replica).current)...)
	switch {
	case len(outdated) == 0 && t.paused:
	case len(outdated) == 0:
		t.rebalance(rest, now)
	case t.mends() && !now.sick:
		t.renewInWanted(outdated, now)
	case t.paused && !t.Halted && t.Canary > 0:
		if t.try(outdated, now) {
			t.rebalance(slices.DeleteFunc(outdated, t.mustStay), now)
		}
	case t.paused && t.Halted:
		t.explainWait(outdated[0], "while the rollout is halted")
		t.rebalance(slices.DeleteFunc(outdated, t.mustStay), now)
	case t.paused:
		if t.try(outdated, now) || now.sick {
			t.explainWait(outdated[0], "until a new replica has stayed ready")
		}
	case t.Canary > 0:
		t.explainWait(outdated[0], "until the canary is promoted, as the two versions differ in `data` or `exclusive`")
	case now.sick || now.proving || t.Halted:
		t.explainWait(outdated[0], "until the new replicas have stayed ready")
	default:
		t.renew(outdated, now)
	}
}

// mustStay reports whether a service that is paused cannot move r for evenness.
func (t *turn) mustStay(r *replica) bool { return !r.good() || t.misplaced(r) != nil }

// evict begins to move a misplaced copy. It reports whether one moves, or is about to stop.
func (t *turn) evict(misplaced []*replica, now condition) (leaves bool) {
	movable := slices.DeleteFunc(slices.Clone(misplaced), (*replica).anchored)
	for _, shape := range t.choices() {
		t.as(shape, func() {
			var m move
			if m, leaves = t.bestMove(movable, evict, now); leaves {
				t.carryOut(m, t.misplaced(m.old)())
			}
		})
		if leaves {
			return true
		}
		// Only a drain takes a replica back to the good version while the rollout goes on.
		movable = slices.DeleteFunc(movable, func(r *replica) bool { return r.current() && !r.node.Drained })
	}
	t.stranded = slices.Clone(misplaced)
	return slices.ContainsFunc(misplaced, func(r *replica) bool { return t.stays(r, now) == "" })
}

func (t *turn) rebalance(copies []*replica, now condition) {
	if now.sick || len(copies) == 0 {
		return
	}
	if m, ok := t.bestMove(copies, rebalance, now); ok {
		t.carryOut(m, "that spreads the service more evenly than "+m.old.Node)
	} else if !t.Everywhere {
		t.explainSkew(copies)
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
		spreadsDoubt := now.sick && !r.current() && t.aim.Version == t.Version && !t.mustGo(r)
		if !ok || r.serving() && (spreadsDoubt || !m.surge && !t.canSpare(r, p, now)) {
			continue
		}
		if !found || cmp.Or(order.FalseFirst(r.serving(), best.old.serving()), slices.Compare(m.change, best.change), order.FalseFirst(best.surge, m.surge), best.old.Index-r.Index) < 0 {
			best, found = m, true
		}
	}
	return best, found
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
		if inPlace && (m.to == nil || t.rank.prefer(r.node.id, m.to.id) <= 0) {
			m.to = r.node
		}
		if m.to == nil {
			return
		}
		if m.surge = surges(m.to); !m.surge && !t.single() && !r.pinned() && r.serving() {
			// A worse place is taken only to spare the service an outage, or for a canary.
			alone := !slices.ContainsFunc(t.copies, func(o *replica) bool { return o != r && o.staying() && o.serving() })
			if n := t.elsewhere(r, p, surges); n != nil && (alone || t.Canary > 0 && p == update || t.rank.prefer(n.id, m.to.id) <= 0) {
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
		case p != evict && n.Unsteady, p == rebalance && t.rank.prefer(n.id, r.node.id) >= 0:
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
		// A reservation also remembers that the new version has had the data.
		if r.atHome() && (!t.Everywhere || r.node.Drained && t.Good != nil && r.current()) {
			t.as(t.choiceFor(r), func() { t.place(r.Index, r.node, "it waits where its data is") })
		}
		return
	}
	for _, r := range left {
		note := Note{Kind: Misplaced, Node: r.Node, Text: r.Name() + " stays on " + r.Node + " although " + t.misplaced(r)() + ": " + t.stays(r, now)}
		note.Stays = r.Name() + " cannot leave: " + t.stays(r, now)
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
