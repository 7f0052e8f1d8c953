package placement

import (
	"maps"
	"slices"
)

// Decide takes the steps that are safe now. Call it again when copies have
// become ready or have stopped; it has finished when it takes none.
func Decide(state State) Decision {
	c := newCluster(state)
	for _, s := range c.services {
		t := c.turn(s)
		t.finishMoves()
		t.tendExtras()
		t.vacate()
		t.shrink()
		t.review()
		t.grow()
		t.improve()
		t.begin()
	}
	// Only now is it known whether a rival has made way.
	for _, s := range c.services {
		if len(s.stranded) > 0 {
			c.turn(s).giveUp()
		}
	}
	for _, r := range c.replicas {
		if !r.canceled {
			c.decision.Replicas = append(c.decision.Replicas, r.Replica)
		}
	}
	return c.decision
}

func (t *turn) step(action Action, r *replica, reason string) {
	t.c.decision.Steps = append(t.c.decision.Steps, Step{action, r.Replica, reason})
}

// place starts a new copy on a node, or reserves the node until it can start.
func (t *turn) place(index int, n *node, reason string) *replica {
	r := t.c.add(Replica{Service: t.Name, Index: index, Node: n.Name, Phase: Reserved, Shape: t.aim}, t.service, n)
	n.weigh()
	t.count(r, 1)
	if t.blocked(r) == nil {
		t.start(r, reason)
	} else {
		t.step(Reserve, r, reason)
	}
	return r
}

func (t *turn) start(r *replica, reason string) {
	t.edit(r, func() { r.Phase = Starting })
	t.step(Start, r, reason)
}

func (t *turn) stop(r *replica, reason string) {
	switch {
	case r.Phase == Reserved:
		t.edit(r, func() { r.canceled = true })
		t.step(Cancel, r, reason)
	case r.needed():
		t.edit(r, func() { r.Phase = Leaving })
		t.step(Dismiss, r, reason)
	default:
		t.edit(r, func() { r.Phase = Stopping })
		t.step(Stop, r, reason)
	}
}

// blocked says why a reserved copy cannot start yet.
func (t *turn) blocked(r *replica) objection {
	others := 0
	scan := r.node.copies
	if t.single() {
		scan = t.copies
	}
	for _, o := range scan {
		if o.service != t.service || !o.running() {
			continue
		}
		others++
		if t.Exclusive && others >= t.want || o.Index == r.Index && (t.single() || o.Version == r.Version) {
			return because("the copy on " + o.Node + " may still run")
		}
	}
	var why objection
	t.as(r.Shape, func() { why = t.refuses(r.node, running, nil) })
	return why
}

// single reports whether two copies of one replica must never run at once.
func (s *service) single() bool { return s.Data || s.Exclusive }

// finishMoves stops the copies whose successors are ready, and calls off the
// moves that can no longer succeed.
func (t *turn) finishMoves() {
	for _, r := range t.copies {
		r.parked = r.Phase == Reserved && r.atHome() && t.misplaced(r) != nil
	}
	for _, r := range t.copies {
		next := r.successor
		switch {
		case r.Phase == Leaving && !r.needed():
			t.stop(r, "no service needs it beside it any more")
		case next == nil || !r.live() || !next.live():
		case r.Lost:
			t.stop(r, r.Node+" is down")
		case next.serving() && (!r.serving() || next.replaces(r)):
			t.stop(r, "its successor on "+next.Node+" is ready")
		case !next.current() && !next.good():
			t.callOff(r, "its version is no longer wanted")
		case next.node.Down:
			t.callOff(r, next.Node+" is down")
		case next.unable() != "":
			t.callOff(r, next.unable())
		case t.misplaced(next) != nil:
			t.callOff(r, t.misplaced(next)())
		}
	}
}

// replaces reports whether a ready copy is fit to take over from another that is ready.
func (r *replica) replaces(old *replica) bool {
	return r.good() || r.current() && (old.current() || r.accepted())
}

// vacate empties the nodes whose drain is forced, when a move that is stuck would hold that up.
func (t *turn) vacate() {
	if !slices.ContainsFunc(t.copies, func(r *replica) bool { return r.live() && r.successor != nil && r.successor.Failed }) {
		return
	}
	for _, r := range t.copies {
		if r.live() && r.node.forced() && r.Phase != Reserved {
			t.stop(r, r.Node+" is drained by force")
		}
	}
}

func (t *turn) callOff(old *replica, reason string) {
	next := old.successor
	t.edit(old, func() { old.successor = nil })
	t.stop(next, reason)
}

// review brings up to date the copies that have never served, and so need no care.
func (t *turn) review() {
	for _, r := range t.copies {
		switch {
		case !r.staying():
		case r.Phase == Reserved:
			r.Shape = t.choiceFor(r)
			t.as(r.Shape, func() { t.reconsider(r) })
		case r.Phase == Starting && !r.current() && !r.good() && !r.node.Down:
			t.as(t.choiceFor(r), func() {
				if m, ok := t.findMove(r, update); ok {
					t.carryOut(m, "it replaces a version that was never ready")
				}
			})
		}
	}
}

// reconsider cancels a reservation that no longer holds.
func (t *turn) reconsider(r *replica) {
	switch why := t.misplaced(r); {
	case r.atHome():
	case why != nil:
		t.stop(r, why())
	case r.node.Down:
		t.stop(r, r.Node+" is down")
	case r.unable() == "" && t.unsuitable(r.node, plan, r) != nil:
		t.stop(r, t.unsuitable(r.node, plan, r)())
	}
}

// grow places the replicas that have no copy, or only a lost one.
func (t *turn) grow() {
	taken, missing := map[int]bool{}, t.want
	var lost []*replica
	for _, r := range t.copies {
		if r.live() && !taken[r.Index] {
			taken[r.Index], missing = true, missing-1
		}
		if r.live() && r.successor == nil && !r.planned() && !r.extra() {
			lost = append(lost, r)
		}
	}
	if t.Everywhere {
		t.cover(taken)
		return
	}
	for _, index := range slices.Sorted(maps.Keys(t.Homes)) {
		if t.Data && missing > 0 && !taken[index] {
			taken[index], missing = true, missing-1
			t.placeOn(index, t.c.byName[t.Homes[index]], "its data is there")
		}
	}
	var refusals []Refusal
	choices := t.choices()
	find := func(index int) *node {
		if held := t.held(index); len(held) > 0 {
			t.wait(index, held...)
			return nil
		}
		for ; len(choices) > 0; choices = choices[1:] {
			t.aimAt(choices[0])
			if n := t.emptiest(); n != nil {
				return n
			}
			if refusals == nil {
				refusals = t.refusals(t.c.nodes, nil)
			}
		}
		t.wait(index, refusals...)
		return nil
	}
	// A lost copy is kept until it is replaced: its node may return with it.
	for _, r := range lost {
		if n := find(r.Index); n != nil {
			t.stop(r, r.Node+" is down")
			t.place(r.Index, n, r.Node+" is down")
		}
	}
	for index := 0; missing > 0; index++ {
		if taken[index] {
			continue
		}
		if n := find(index); n != nil {
			t.place(index, n, "the service needs another replica")
		}
		missing--
	}
	t.aim, t.rank.played = t.choices()[0], false
}

// emptiest is the best node for one more replica. While replicas are only added,
// a node that refuses one refuses the next too.
func (t *turn) emptiest() *node {
	t.rank.play(t.where)
	return t.rank.best(func(n *node) verdict {
		if t.refuses(n, plan, nil) != nil {
			return drop
		}
		return accept
	})
}

// cover gives every node of a `replicas: all` service its copy.
func (t *turn) cover(taken map[int]bool) {
	homes, next := t.disputed(), 0
	for _, index := range slices.Sorted(maps.Keys(t.Homes)) {
		homes[t.Homes[index]], taken[index] = index, true
	}
	for _, n := range t.c.nodes {
		if !t.where.has[n.id] || n.Down || n.Drained ||
			slices.ContainsFunc(n.copies, func(r *replica) bool { return r.service == t.service && r.live() }) {
			continue
		}
		index, known := homes[n.Name]
		if !known {
			for taken[next] {
				next++
			}
			index, taken[next] = next, true
		}
		t.placeOn(index, n, "every node runs one")
	}
}

func (t *turn) placeOn(index int, n *node, reason string) {
	if held := t.held(index); len(held) > 0 {
		t.wait(index, held...)
		return
	}
	for _, shape := range t.choices() {
		placed := false
		t.as(shape, func() {
			if placed = t.refuses(n, plan, nil) == nil; placed {
				t.place(index, n, reason)
			}
		})
		if placed {
			return
		}
	}
	why := t.refuses(n, plan, nil)
	if t.Data && t.Homes[index] == n.Name {
		t.wait(index, Refusal{n.Name, "has its data, but " + why()})
	} else {
		t.wait(index, Refusal{n.Name, why()})
	}
}

func (t *turn) wait(index int, refusals ...Refusal) {
	t.c.decision.Waiting = append(t.c.decision.Waiting, Waiting{t.Name, index, refusals})
}

// begin starts the reserved copies that nothing blocks any more.
func (t *turn) begin() {
	for _, r := range t.copies {
		var why objection
		switch {
		case !r.live():
		case r.Phase == Reserved:
			if why = t.blocked(r); why == nil {
				t.start(r, "its place is free")
			}
		case r.Lost && r.atHome():
			why = because("it is down")
		}
		if why != nil && r.atHome() {
			t.wait(r.Index, Refusal{r.Node, "has its data, but " + why()})
		} else if why != nil {
			t.wait(r.Index, Refusal{r.Node, why()})
		}
	}
}
