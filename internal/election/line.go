package election

import (
	"cmp"
	"slices"
	"time"

	"drover/internal/order"
)

// candidate is a node that could take an address.
type candidate struct {
	id NodeID
	// doubtful is a node that may not act: it has asked for a hold, or does not
	// hear the holder.
	doubtful   bool
	fitness    Fitness
	faults     Faults
	tried      bool // it has given the address up for a fault, and now the holder has one
	named      int  // 2 and 1 for the last holder's first and second standby
	preference uint8
	far        bool // from the holder; see findNear
	load       int
	rank       uint64
}

func (c candidate) captured() bool { return c.faults&CaptureFault != 0 }

func compareCandidates(a, b candidate) int {
	return cmp.Or(
		order.FalseFirst(a.doubtful, b.doubtful),
		cmp.Compare(b.fitness, a.fitness),
		order.FalseFirst(a.tried, b.tried),
		cmp.Compare(b.named, a.named),
		order.FalseFirst(a.captured(), b.captured()),
		cmp.Compare(b.preference, a.preference),
		order.FalseFirst(a.far, b.far),
		cmp.Compare(a.load, b.load),
		cmp.Compare(b.rank, a.rank),
	)
}

// rank orders nodes differently for each address. It is a bijection of the
// node's ID, so two nodes never have the same rank.
func rank(key Key, id NodeID) uint64 {
	x := uint64(id) ^ uint64(key)*0x9e3779b97f4a7c15
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}

// lineUp weighs the candidates of each address that this node holds or that is
// vacant, so that addresses spread over the nodes.
//
// Nodes share out several vacant addresses without talking: each computes the
// same plan. An address that was only just taken is therefore counted at its
// place in the order of keys, as it was while vacant, and the plan stays the
// same while others carry out their part of it.
func (e *Engine) lineUp(now time.Time) {
	settled := func(a *address) bool {
		if a.holder == e.self {
			return !within(now, a.since, e.timing.turn())
		}
		return !a.direct || a.last.Tenure >= e.timing.turn()
	}
	for _, p := range e.peers {
		p.heir = false
	}
	vacancies, successions := map[NodeID]int{}, map[NodeID]int{}
	for _, a := range e.addresses {
		successions[a.holder]++
		if settled(a) {
			vacancies[a.holder]++
		}
	}
	e.findNear(successions[e.self])
	for i, a := range e.addresses {
		a.line = a.line[:0]
		if !settled(a) {
			vacancies[a.holder]++
		}
		switch {
		case a.holder == 0 && e.phase == Running:
			e.queue(now, i, vacancies)
			if len(a.line) > 0 {
				vacancies[slices.MinFunc(a.line, compareCandidates).id]++
			}
		case a.holder == e.self:
			e.queue(now, i, successions)
			if len(a.line) > 0 {
				slices.SortFunc(a.line, compareCandidates)
				successions[a.line[0].id]++
				e.known(a.line[0].id).heir = true
			}
		}
	}
}

// queue fills the line of the address at an index, in no order.
func (e *Engine) queue(now time.Time, index int, load map[NodeID]int) {
	a := e.addresses[index]
	add := func(c candidate) {
		if c.fitness == Ineligible {
			return
		}
		c.load, c.rank = load[c.id], rank(a.key, c.id)
		if i := slices.Index(a.last.Next[:], c.id); i >= 0 && a.predecessor != 0 {
			c.named = len(a.last.Next) - i
		}
		a.line = append(a.line, c)
	}
	if a.holder == 0 {
		add(candidate{
			id: e.self, fitness: a.local.Fitness, faults: a.local.Faults, preference: a.preference(now),
			doubtful: a.remote || now.Before(e.holdUntil),
		})
	}
	holds := a.holder == e.self
	for _, p := range e.peers {
		if c := p.claimAt(index, a.key); c != nil && p.phase != Checking && c.Role != Holding && !c.Deaf {
			fitness := c.Fitness
			if h := outreached(c.Reach, a.local.Reach); holds && h.Fitness != 0 {
				fitness = min(fitness, h.Fitness) // before it is sure enough to say so itself
			}
			add(candidate{
				id: p.id, fitness: fitness, faults: c.Faults, preference: c.Preference,
				doubtful: p.onHold(e.timing) || holds && !p.hearsMe, far: holds && !p.near,
				tried: holds && c.Tried && a.local.Faults&mayFollow != 0,
			})
		}
	}
}

// standbys picks the two nodes that a holder names as its successors. For the
// second it takes, where that is as good, one that gets its fast heartbeats
// anyway, which halves the traffic of a large cluster.
func (e *Engine) standbys(a *address) (next [2]NodeID) {
	for i := range min(len(a.line), len(next)) {
		next[i] = a.line[i].id
	}
	for i := 1; i < len(a.line); i++ {
		c, second := a.line[i], a.line[1]
		if c.doubtful != second.doubtful || c.fitness != second.fitness || c.captured() != second.captured() ||
			c.preference != second.preference || c.far != second.far {
			break
		}
		if e.known(c.id).heir {
			next[1] = c.id
			break
		}
	}
	return next
}
