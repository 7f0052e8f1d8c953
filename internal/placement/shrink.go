package placement

import (
	"cmp"
	"slices"

	"drover/internal/order"
)

// shrink stops the replicas that are no longer wanted.
func (t *turn) shrink() {
	slots := t.slots()
	if t.Everywhere {
		kept := map[*node]bool{}
		for _, r := range slots {
			switch {
			case kept[r.node]:
				t.remove(r, "every node runs one")
			case r.Lost && r.node.Former:
				t.remove(r, "its node has left the cluster")
			case r.Lost && !t.where.has[r.node.id]:
				t.remove(r, "`where` leaves out "+r.Node)
			}
			kept[r.node] = true
		}
		return
	}
	reason := "the service has too many replicas"
	if t.removed {
		reason = "the service is no longer in the config"
	}
	for len(slots) > t.want {
		i := len(slots) - 1
		if t.want > 0 {
			i = t.victim(slots)
		}
		t.remove(slots[i], reason)
		slots = slices.Delete(slots, i, i+1)
	}
}

// slots lists the newest copy of each replica.
func (t *turn) slots() []*replica {
	return slices.DeleteFunc(slices.Clone(t.copies), func(r *replica) bool { return !r.live() || r.successor != nil || r.extra() })
}

// remove stops a copy, the one that it was to replace, and an extra one beside it.
func (t *turn) remove(r *replica, reason string) {
	t.stop(r, reason)
	for _, old := range t.copies {
		if (old.successor == r || old.twin == r) && old.live() {
			t.remove(old, reason)
		}
	}
}

// victim chooses the replica whose loss leaves the service best off.
func (t *turn) victim(slots []*replica) int {
	served := map[int]bool{}
	for _, r := range t.copies {
		if r.live() && r.serving() {
			served[r.Index] = true
		}
	}
	urgency := func(r *replica) int {
		switch {
		case len(served) == 1 && served[r.Index]:
			return -1
		case r.Lost: // a node within its grace may well return
			return 3
		case r.node.Drained || !t.where.has[r.node.id] || !r.serving() && r.unable() != "":
			return 2
		case t.misplaced(r) != nil:
			return 1
		}
		return 0
	}
	worst, most := 0, urgency(slots[0])
	for i, r := range slots {
		w, u := slots[worst], urgency(r)
		ranking := cmp.Or(u-most, t.rank.prefer(r.node.id, w.node.id))
		if ranking == 0 {
			ranking = cmp.Or(order.FalseFirst(!r.serving(), !w.serving()), order.FalseFirst(!r.needed(), !w.needed()), order.FalseFirst(!r.current(), !w.current()), r.Index-w.Index)
		}
		if ranking > 0 {
			worst, most = i, u
		}
	}
	return worst
}

// RemovalOrder lists a service's replicas in the order in which scaling down,
// one at a time, would stop them.
func RemovalOrder(state State, name string) (ranking []Replica) {
	c := newCluster(state)
	i := slices.IndexFunc(c.services, func(s *service) bool { return s.Name == name })
	if i < 0 {
		return nil
	}
	t := c.turn(c.services[i])
	for slots := t.slots(); len(slots) > 0; {
		i := t.victim(slots)
		ranking = append(ranking, slots[i].Replica)
		t.remove(slots[i], "")
		slots = slices.Delete(slots, i, i+1)
	}
	return ranking
}
