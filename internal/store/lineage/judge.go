package lineage

import (
	"cmp"
	"slices"

	"drover/internal/order"
)

// Member is one copy in a generation.
type Member struct {
	Instance string
	Votes    bool
	Leads    bool
	Able     bool // to start the next generation
	History  History
	Digest   Digest
}

func (m Member) conflicts(other Member) bool {
	return m.History.Conflicts(other.History) || m.Digest.Conflicts(other.Digest)
}

// Verdict is what is to become of the members of a generation.
type Verdict struct {
	Outvoted []string // the instances whose data differs from the history that survives
	Heir     string   // the instance whose data is to go on; empty if none is able
}

// Judge lets the history survive that most voters share, or else most members, or
// else the leader's.
func Judge(members []Member) (verdict Verdict) {
	type support struct{ voters, members int }
	supportOf := map[string]support{}
	for _, m := range members {
		var s support
		for _, other := range members {
			if m.conflicts(other) {
				continue
			}
			s.members++
			if other.Votes {
				s.voters++
			}
		}
		supportOf[m.Instance] = s
	}
	// A member that lags, or has no digest yet, agrees with both sides, and must not choose between them.
	disputes := func(m Member) bool { return supportOf[m.Instance].members < len(members) }
	// Under a leader revisions move, and each node would see another member ahead.
	led := slices.ContainsFunc(members, func(m Member) bool { return m.Leads })
	progress := func(m Member) int64 {
		if led {
			return 0
		}
		return m.History.Revision
	}
	ranked := slices.SortedFunc(slices.Values(members), func(a, b Member) int {
		return cmp.Or(
			order.TrueFirst(disputes(a), disputes(b)),
			cmp.Compare(supportOf[b.Instance].voters, supportOf[a.Instance].voters),
			cmp.Compare(supportOf[b.Instance].members, supportOf[a.Instance].members),
			order.TrueFirst(a.Leads, b.Leads),
			cmp.Compare(progress(b), progress(a)),
			cmp.Compare(a.Instance, b.Instance))
	})
	for _, m := range ranked {
		best := ranked[0]
		switch {
		case m.conflicts(best):
			verdict.Outvoted = append(verdict.Outvoted, m.Instance)
		case verdict.Heir == "" && m.Able && disputes(m) == disputes(best) && progress(m) >= progress(best):
			verdict.Heir = m.Instance
		}
	}
	slices.Sort(verdict.Outvoted)
	return verdict
}

// Store is one of several that were founded, restored or recovered apart.
type Store struct {
	Token      string
	Generation int64
	Used       bool // it has more than its first config
	Quorum     bool
	Nodes      int // up or not
}

// Compare orders stores by their claim to survive, the best first. Real data beats
// an empty store. Size comes before the quorum, or a stray node would take over a
// cluster that is restarting.
func Compare(a, b Store) int {
	return cmp.Or(
		order.TrueFirst(a.Used, b.Used),
		cmp.Compare(b.Nodes, a.Nodes),
		order.TrueFirst(a.Quorum, b.Quorum),
		cmp.Compare(b.Generation, a.Generation),
		cmp.Compare(a.Token, b.Token))
}
