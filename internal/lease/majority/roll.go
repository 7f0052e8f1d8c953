package majority

import (
	"cmp"
	"slices"
	"time"

	"drover/internal/election"
)

// Roll says who the voters are. It follows the store's voters, but not at one instant: a node
// that is cut off must not find a majority among voters that the others have replaced.
//
// So a change has two steps. The first roll names the Former voters too, and a lease needs a
// majority of each. A voter that has this roll on its disk is sealed: it grants nothing under
// an earlier one. Once no majority of the former voters is unsealed, the second roll drops them.
type Roll struct {
	Epoch  uint64            `json:"epoch"`
	Voters []election.NodeID `json:"voters"` // sorted
	Former []election.NodeID `json:"former,omitempty"`
	// Floor is at least any fencing number that only the voters of earlier rolls know of.
	Floor uint64 `json:"floor"`
}

// Compare orders rolls by age. Only those of different stores can differ within an epoch.
func (r Roll) Compare(other Roll) int {
	return cmp.Or(
		cmp.Compare(r.Epoch, other.Epoch),
		slices.Compare(r.Voters, other.Voters),
		slices.Compare(r.Former, other.Former),
		cmp.Compare(r.Floor, other.Floor),
	)
}

func (r Roll) changing() bool { return len(r.Former) > 0 }

// All lists the voters, with the former ones.
func (r Roll) All() []election.NodeID { return distinct(r.Voters, r.Former) }

// Carried reports whether the voters that agree are enough for a lease.
func (r Roll) Carried(agrees func(election.NodeID) bool) bool {
	return most(r.Voters, agrees) && (!r.changing() || most(r.Former, agrees))
}

func most(voters []election.NodeID, are func(election.NodeID) bool) bool {
	count := 0
	for _, id := range voters {
		if are(id) {
			count++
		}
	}
	return count > len(voters)/2
}

// patience is how long a change of the roll waits for nodes that may never answer.
const patience = 5 * time.Second

// Record is the roll in the store, whose compare-and-swap gives each epoch one roll.
type Record struct {
	Roll Roll `json:"roll"`
	// Era is the generation of the store whose voters the roll has last caught up with.
	Era string `json:"era"`
}

// Census is what one node knows of the voters.
type Census struct {
	Roll   Roll
	Sealed []election.NodeID
	Fence  uint64
}

// Census returns this node's.
func (n *Node) Census() Census {
	return Census{Roll: n.m.Roll, Sealed: slices.Clone(n.sealed), Fence: n.m.Fence}
}

// Store is how the store stands.
type Store struct {
	Era string
	// Index is its revision, which rises across a restore.
	Index     uint64
	Voters    []election.NodeID // sorted, and never empty
	Forgotten []election.NodeID
	Founders  int
}

// Follows reports whether the record has caught up with the store, and no node has a newer roll.
func (r Record) Follows(s Store, c Census) bool {
	return r.Era == s.Era && !r.Roll.changing() && slices.Equal(r.Roll.Voters, s.Voters) && r.Roll.Compare(c.Roll) >= 0
}

// Next returns the record to write in place of r, if it is time for one. The census must be taken
// after its node has adopted r's roll. waited is how long r has not followed the store.
func (r Record) Next(s Store, c Census, waited time.Duration) (Record, bool) {
	if r.Follows(s, c) {
		return r, false
	}
	era := r.Era
	if c.Roll.Compare(r.Roll) > 0 {
		era = "" // the store has lost that roll, or never had it
	}
	next := Roll{Epoch: max(c.Roll.Epoch+1, s.Index), Voters: s.Voters, Floor: max(c.Fence, s.Index)}
	switch {
	case c.Roll.Epoch == 0:
		// A new store has one voter for a moment, on which no address should depend.
		const resilient = 3
		return Record{Roll: next, Era: s.Era}, len(s.Voters) >= min(s.Founders, resilient) || waited >= patience
	case !c.Roll.changing():
		next.Former = c.Roll.Voters
		return Record{Roll: next, Era: era}, true
	}
	// Whoever forgets a node, or recovers the store, says that those who stay silent are gone.
	unsealed := func(id election.NodeID) bool {
		gone := waited >= patience && (era != s.Era || slices.Contains(s.Forgotten, id))
		return !gone && !slices.Contains(c.Sealed, id)
	}
	if most(c.Roll.Former, unsealed) {
		return r, false
	}
	next.Voters = c.Roll.Voters
	if slices.Equal(next.Voters, s.Voters) {
		era = s.Era
	}
	return Record{Roll: next, Era: era}, true
}
