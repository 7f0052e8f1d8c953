package placement

import "slices"

// readyReplicas counts the ready copies that are to stay.
func (s *service) readyReplicas() (count int) {
	for _, r := range s.copies {
		if r.live() && r.serving() && !r.extra() && r.successor == nil {
			count++
		}
	}
	return count
}

// keepsMajority reports whether a service that needs a ready majority would have one
// with a replica less. One of two replicas is no majority, but must be able to stop.
func (s *service) keepsMajority(ready int) bool {
	return s.Majority == "" && !s.Data || ready >= s.want || ready-1 > s.want/2
}

func (n *node) forced() bool { return n.Drained && n.Forced }

// mustGo reports whether a copy stops whatever that costs its service.
func (t *turn) mustGo(r *replica) bool {
	return r.node.forced() || !r.node.Drained && t.abandoned(r)
}

// canSpare reports whether the service can do without a ready copy for a while.
func (t *turn) canSpare(r *replica, p purpose, now condition) bool {
	now = now.judging(r)
	switch {
	case t.mustGo(r):
		return true
	case !t.keepsMajority(now.ready):
		return false
	case p == update && t.Canary > 0 && !slices.ContainsFunc(t.copies, func(o *replica) bool {
		return o != r && o.live() && o.serving() && !o.current()
	}):
		return false
	case now.ready == 1:
		// An only copy that no successor can run beside has no other way to change.
		return t.alone() && (p == update || p == evict && t.single())
	case p == evict:
		return !now.coming || r.pinned()
	}
	return !now.sick
}

// alone reports whether the service has one replica, and no node's return would give it another.
func (t *turn) alone() bool {
	absent := func(n *node) bool { return t.where.has[n.id] && (n.Down || n.Drained) }
	return len(t.slots()) == 1 && (t.want <= 1 || !slices.ContainsFunc(t.c.nodes, absent))
}

// anchored reports whether r must stay on a drained node for a guest that can neither
// leave it nor be spared.
func (r *replica) anchored() bool {
	return r.node.Drained && !r.node.Forced && r.needed() && slices.ContainsFunc(r.node.copies, func(o *replica) bool {
		if !o.live() || !o.serving() || !slices.Contains(o.service.with, r.service) {
			return false
		}
		ready := o.service.readyReplicas()
		return o.pinned() && (ready == 1 || !o.service.keepsMajority(ready)) || o.anchored()
	})
}

// stays says why a misplaced copy that has nowhere to go is left running.
func (t *turn) stays(r *replica, now condition) string {
	now = now.judging(r)
	switch {
	case t.mustGo(r):
		return ""
	case r.anchored():
		return "a service that cannot be spared must be beside it"
	case r.atHome() && !r.node.Drained && !t.Everywhere:
		return "its data is there"
	case !r.serving():
		return ""
	case now.ready == 1 && r.atHome():
		return "it is the last ready replica, and its data is there"
	case now.ready == 1:
		return "it is the last ready replica, and no other node takes it"
	case !t.keepsMajority(now.ready):
		return "the service would have no majority ready without it"
	case !t.canSpare(r, evict, now):
		return "another replica is not ready yet"
	}
	return ""
}

// An Obstacle is a service that would keep a replica on a node if that were drained.
type Obstacle struct {
	Service string
	Reason  string
	// Passing says that it ends once the replicas that are on their way are ready.
	Passing  bool
	Refusals []Refusal
}

// Obstacles plays a drain that is not forced to its end.
func Obstacles(state State, name string) (obstacles []Obstacle) {
	state.Nodes, state.Replicas = slices.Clone(state.Nodes), slices.Clone(state.Replicas)
	for i, n := range state.Nodes {
		if n.Name == name {
			state.Nodes[i].Drained, state.Nodes[i].Forced = true, false
		}
	}
	served := map[string]bool{}
	for i, r := range state.Replicas {
		state.Replicas[i].Tag, served[r.Name()] = i+1, served[r.Name()] || r.Phase == Ready
	}
	lingers := func(r Replica) bool { return r.Node == name && r.Phase != Reserved }
	// A copy whose predecessor serves on holds nothing up for good.
	now := settle(state, func(r Replica) bool { return r.Tag == 0 || served[r.Name()] && !r.Failed }, lingers)
	later := settle(state, func(r Replica) bool { return !r.Failed }, lingers)
	told := map[string]bool{}
	for _, r := range now.Replicas {
		if !lingers(r) || told[r.Service] {
			continue
		}
		told[r.Service] = true
		o := Obstacle{Service: r.Service, Reason: r.Name() + " is needed until another copy is ready"}
		o.Passing = !slices.ContainsFunc(later.Replicas, func(l Replica) bool { return l.Service == r.Service && lingers(l) })
		for _, note := range now.Notes {
			if note.Kind == Misplaced && note.Service == r.Service && note.Node == name {
				o.Reason, o.Refusals = note.Stays, note.Refusals
			}
		}
		obstacles = append(obstacles, o)
	}
	return obstacles
}
