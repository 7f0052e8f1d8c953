// Package voters decides who votes in the store. It is pure: the leader asks
// for one step, takes it, and asks again.
package voters

import (
	"cmp"
	"slices"
	"time"

	"drover/internal/order"
)

// How long a learner that does not serve yet keeps its entry.
const (
	joinTimeout = 20 * time.Second
	copyTimeout = 10 * time.Minute // while its node answers, for a large database
)

// Member is one entry of etcd's member list.
type Member struct {
	ID         uint64
	Node, Name string // the node's ID and name
	Zone       string
	Learner    bool
	Leader     bool
	Started    bool // has joined at least once
	Answers    bool // its node does, and reports no fault
	Eligible   bool
	Healthy    bool
	Drained    bool
	DownFor    time.Duration
	// Gone says why the member can never return or must leave; empty if neither.
	Gone string
}

// Spare is a node that is up, may run the store, and has no entry.
type Spare struct{ Node, Name, Zone string }

// Action is a kind of step.
type Action int

// The kinds of steps.
const (
	Rest Action = iota
	AddLearner
	Promote
	Remove
	HandOver // give the lead to this member
)

// Step is one change of membership.
type Step struct {
	Action Action
	Member Member // for AddLearner, without an ID
	Reason string
}

// Majority is the number of votes that a quorum needs.
func Majority(voters int) int { return voters/2 + 1 }

// Next returns the next step towards 1, 3 or 5 healthy voters spread over the
// zones. No step costs the quorum. A voter that is down keeps its vote for grace.
func Next(members []Member, spares []Spare, grace time.Duration) Step {
	for _, m := range members {
		if m.Gone != "" {
			if step := remove(members, m, m.Gone); step.Action != Rest {
				return step
			}
		}
	}
	pool := slices.DeleteFunc(slices.Clone(members), func(m Member) bool {
		return m.Gone != "" || !m.Eligible || (m.Learner && !m.Healthy && !m.joining())
	})
	for _, s := range spares {
		pool = append(pool, Member{Node: s.Node, Name: s.Name, Zone: s.Zone, Learner: true})
	}
	if len(pool) == 0 {
		return Step{}
	}
	size := target(pool, count(members, func(m Member) bool { return !m.Learner }))
	ranked := rank(pool, size, grace)
	wanted, learners := ranked[:size], ranked[:size]
	// Below five voters, one more node stands by with a copy of the data.
	if i := slices.IndexFunc(ranked[size:], func(m Member) bool { return m.Learner }); i >= 0 && size < 5 {
		learners = append(slices.Clone(wanted), ranked[size+i])
	}
	for _, m := range members {
		if m.Learner && !slices.Contains(learners, m) {
			switch {
			case m.Healthy || m.joining():
				return Step{Remove, m, "it is not needed as a learner"}
			case !m.Started:
				return Step{Remove, m, "it never finished joining"}
			case m.DownFor >= grace:
				return Step{Remove, m, "it has been down for " + grace.String()}
			}
		}
	}
	for _, m := range learners {
		if m.ID == 0 {
			return Step{Action: AddLearner, Member: m}
		}
	}
	return exchange(members, wanted, grace)
}

// exchange moves one vote, once every newcomer is ready to take one.
func exchange(members, wanted []Member, grace time.Duration) Step {
	var incoming []Member
	for _, m := range wanted {
		if m.Learner && !m.Healthy {
			return Step{}
		} else if m.Learner {
			incoming = append(incoming, m)
		}
	}
	outgoing := slices.DeleteFunc(slices.Clone(members), func(m Member) bool { return m.Learner || slices.Contains(wanted, m) })
	slices.SortStableFunc(outgoing, func(a, b Member) int {
		return cmp.Or(order.TrueFirst(!a.Healthy, !b.Healthy), order.TrueFirst(!a.Leader, !b.Leader))
	})
	// A dead voter goes before its successor comes, and a living one after:
	// either way the store never survives fewer failures than before.
	voters := count(members, func(m Member) bool { return !m.Learner })
	if len(incoming) > 0 && voters <= len(wanted) && (len(outgoing) == 0 || outgoing[0].Healthy) {
		return Step{Action: Promote, Member: incoming[0]}
	}
	if len(outgoing) == 0 {
		return Step{}
	}
	switch m := outgoing[0]; {
	case m.DownFor >= grace:
		return remove(members, m, "it has been down for "+grace.String())
	case !m.Eligible:
		return remove(members, m, "store.where does not select it")
	case m.Drained && len(wanted) == 1:
		return remove(members, m, "it is drained")
	case len(incoming) > 0:
		return remove(members, m, "another node spreads the voters better")
	default:
		return remove(members, m, "the voters rest at 1, 3 or 5")
	}
}

// remove returns the step that takes m out, if the rest have a quorum.
func remove(members []Member, m Member, reason string) Step {
	if m.Learner {
		return Step{Remove, m, reason}
	}
	rest := slices.DeleteFunc(slices.Clone(members), func(o Member) bool { return o.Learner || o.ID == m.ID })
	healthy := slices.DeleteFunc(slices.Clone(rest), func(o Member) bool { return !o.Healthy })
	switch {
	case len(healthy) < Majority(len(rest)):
		return Step{}
	case m.Leader:
		stays := slices.IndexFunc(healthy, func(o Member) bool { return o.Eligible && o.Gone == "" })
		return Step{HandOver, healthy[max(0, stays)], reason}
	}
	return Step{Remove, m, reason}
}

// target is the number of voters to have. Only living nodes raise it, and a
// dead voter does not lower it.
func target(pool []Member, voters int) int {
	odd := func(n int) int { return min(5, max(1, (n-1)|1)) }
	living := count(pool, func(m Member) bool { return m.Healthy || m.Learner })
	return max(odd(living), min(odd(len(pool)), voters|1))
}

// rank orders the pool by who should vote first. Of three voters, any may reboot; an
// only one must first pass its vote on, and a drain announces the reboot.
func rank(pool []Member, size int, grace time.Duration) []Member {
	stays := func(m Member) bool { return size == 1 && m.Healthy && !m.Drained }
	inZone := map[string]int{}
	for i := range pool {
		best := slices.MinFunc(pool[i:], func(a, b Member) int {
			return cmp.Or(
				order.TrueFirst(a.Learner || a.DownFor < grace, b.Learner || b.DownFor < grace),
				inZone[a.Zone]-inZone[b.Zone],
				order.TrueFirst(stays(a), stays(b)),
				order.TrueFirst(!a.Learner, !b.Learner),
				order.TrueFirst(a.Healthy, b.Healthy),
				order.TrueFirst(a.Leader, b.Leader),
				order.TrueFirst(a.ID != 0, b.ID != 0),
				cmp.Compare(a.Name, b.Name),
				cmp.Compare(a.Node, b.Node))
		})
		j := slices.Index(pool, best)
		pool[i], pool[j] = pool[j], pool[i]
		inZone[best.Zone]++
	}
	return pool
}

func (m Member) joining() bool {
	return (!m.Started && m.DownFor < joinTimeout) || (m.Answers && m.DownFor < copyTimeout)
}

func count(members []Member, is func(Member) bool) (n int) {
	for _, m := range members {
		if is(m) {
			n++
		}
	}
	return n
}
