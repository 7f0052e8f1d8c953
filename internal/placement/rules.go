package placement

import (
	"fmt"
	"maps"
	"path"
	"slices"

	"drover/internal/config"
)

// A ledger says which copies a rule counts. A place is chosen by the plan, so
// that departing copies leave no skew behind. A process starts by what runs, so
// that no rule is broken during a move.
type ledger int

const (
	plan ledger = iota
	running
)

// A turn is one service's part of a decision.
type turn struct {
	*service
	c      *cluster
	aim    Shape // the version of the copies that it places
	rank   *ranking
	limits []limit
}

// A limit is a `max_per` or the `majority`.
type limit struct {
	*grouping
	label    string
	most     int
	majority bool
	count    [2]map[int32]int // by ledger and group
}

func (c *cluster) turn(s *service) *turn {
	t := &turn{service: s, c: c, aim: s.choices()[0], rank: c.ranking(s.Name, s.Spread)}
	add := func(label string, most int, majority bool) {
		t.limits = append(t.limits, limit{c.grouping(label), label, most, majority, [2]map[int32]int{{}, {}}})
	}
	for _, label := range slices.Sorted(maps.Keys(s.MaxPer)) {
		add(label, s.MaxPer[label], false)
	}
	if s.Majority != "" {
		add(s.Majority, max(1, (s.want-1)/2), true)
	}
	for _, r := range s.copies {
		t.count(r, 1)
	}
	return t
}

func (t *turn) count(r *replica, delta int) {
	if r.staying() {
		t.rank.count(r.node, int32(delta))
	}
	for _, l := range t.limits {
		if r.staying() {
			l.count[plan][l.of[r.node.id]] += delta
		}
		if r.running() {
			l.count[running][l.of[r.node.id]] += delta
		}
	}
}

// edit changes a copy, and keeps the counts true.
func (t *turn) edit(r *replica, change func()) {
	t.count(r, -1)
	change()
	r.node.weigh()
	t.count(r, 1)
	t.rank.replay(t.rank.leaf[r.node.id])
}

// without runs look as if the copy had a successor that is yet to be placed.
func (t *turn) without(r *replica, look func()) {
	successor := r.successor
	t.count(r, -1)
	r.successor = r
	t.count(r, 1)
	look()
	t.count(r, -1)
	r.successor = successor
	t.count(r, 1)
}

// An objection puts a refusal into words, which most never need. nil is none.
type objection func() string

func because(text string) objection { return func() string { return text } }

// refuses says why a node may not have a copy, besides or in place of old.
func (t *turn) refuses(n *node, l ledger, old *replica) objection {
	if why := t.unsuitable(n, l, old); why != nil {
		return why
	}
	return t.overLimit(n, l, 1)
}

// unsuitable covers the rules that concern one node alone.
func (t *turn) unsuitable(n *node, l ledger, old *replica) objection {
	switch reason := t.unable(n, t.aim.Version); {
	case n.Down:
		return because("it is down")
	case n.Drained:
		return because("it is drained")
	case !t.where.has[n.id]:
		return because("`where` leaves it out")
	case reason != "":
		return because(reason)
	}
	if why := t.crowded(n); why != nil && l == plan && (old == nil || old.node != n) {
		return why
	}
	// An extra copy makes way for its own service.
	counts := func(r *replica) bool { return r.planned() && r != old && (r.service != t.service || !r.extra()) }
	if l == running {
		counts = (*replica).running
	}
	if why := t.badCompany(n, counts, l); why != nil {
		return why
	}
	free := n.Capacity
	for _, r := range n.copies {
		if !counts(r) {
			continue
		}
		free.MilliCPU, free.Memory = free.MilliCPU-r.Resources.MilliCPU, free.Memory-r.Resources.Memory
		for _, port := range r.Ports {
			if slices.Contains(t.aim.Ports, port) {
				return func() string { return fmt.Sprintf("%s has port %d", r.Name(), port) }
			}
		}
	}
	return tooLarge(t.aim.Resources, free)
}

func tooLarge(need, free config.Resources) objection {
	switch {
	case need.MilliCPU > max(0, free.MilliCPU):
		return func() string {
			return fmt.Sprintf("it has %g of the %g cores needed", float64(max(0, free.MilliCPU))/1000, float64(need.MilliCPU)/1000)
		}
	case need.Memory > max(0, free.Memory):
		return func() string {
			return fmt.Sprintf("it has %dMiB of the %dMiB of memory needed", max(0, free.Memory)>>20, need.Memory>>20)
		}
	}
	return nil
}

func (t *turn) badCompany(n *node, counts func(*replica) bool, l ledger) objection {
	for _, host := range t.with {
		if !slices.ContainsFunc(n.copies, func(r *replica) bool { return r.service == host && r.hosts() && (l == plan || r.running()) }) {
			return func() string { return "`with` needs " + host.Name + " there" }
		}
	}
	for _, r := range n.copies {
		if counts(r) && r.service.rivals(t.service) {
			return func() string { return "`conflicts` keeps it from " + r.Service }
		}
	}
	return nil
}

// rivals reports whether either service names the other in `conflicts`.
func (s *service) rivals(other *service) bool {
	shuns := func(a, b *service) bool {
		return slices.ContainsFunc(a.Conflicts, func(pattern string) bool {
			matched, _ := path.Match(pattern, b.Name) // a bad pattern matches nothing
			return matched
		})
	}
	if s.comparedTo != other {
		s.comparedTo, s.rival = other, s != other && (shuns(s, other) || shuns(other, s))
	}
	return s.rival
}

// overLimit finds a limit that the node's group would exceed with extra more copies.
func (t *turn) overLimit(n *node, by ledger, extra int) objection {
	for i := range t.limits {
		l := &t.limits[i]
		if l.count[by][l.of[n.id]]+extra <= l.most {
			continue
		}
		return func() string {
			rule, group := "max_per", "on a node"
			if l.majority {
				rule = "majority"
			}
			if value := l.values[l.of[n.id]]; value == "" {
				group = "on the nodes without a " + l.label
			} else if l.label != config.NodeLabel {
				group = "in " + l.label + " " + value
			}
			return fmt.Sprintf("`%s` allows %d %s", rule, l.most, group)
		}
	}
	return nil
}

// misplaced says why a staying or extra copy must leave its node.
func (t *turn) misplaced(r *replica) objection {
	switch {
	case r.node.Drained:
		return because(r.Node + " is drained")
	case !t.where.has[r.node.id]:
		return because("`where` leaves out " + r.Node)
	}
	if why := t.badCompany(r.node, (*replica).staying, plan); why != nil {
		return why
	}
	if r.extra() {
		return t.overLimit(r.node, plan, 1)
	}
	return t.overLimit(r.node, plan, 0)
}

// abandoned reports whether a service that r must be beside has left its node.
func (t *turn) abandoned(r *replica) bool {
	return t.badCompany(r.node, func(*replica) bool { return false }, plan) != nil
}

// needed reports whether other services run on r's node only because r does.
func (r *replica) needed() bool {
	return r.service.hasGuests && !r.Lost &&
		!slices.ContainsFunc(r.node.copies, func(o *replica) bool { return o != r && o.service == r.service && o.hosts() }) &&
		slices.ContainsFunc(r.node.copies, func(o *replica) bool { return o.running() && slices.Contains(o.service.with, r.service) })
}

// refusals gives the reason of each node that has one.
func (t *turn) refusals(nodes []*node, old *replica) (list []Refusal) {
	for _, n := range nodes {
		if why := t.refuses(n, plan, old); why != nil {
			list = append(list, Refusal{n.Name, why()})
		} else if n.Unsteady {
			list = append(list, Refusal{n.Name, "it has not been back for long enough"})
		}
	}
	return list
}
