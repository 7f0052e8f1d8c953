// Package majority gets the leases of exclusive addresses straight from the voters.
//
// It does not go through the store, whose election takes longer than such a lease lasts.
// A holder asks all voters several times a second. A voter that agrees promises each IP to
// that holder for lease.Wait, so two holders cannot both have a majority. Promises are kept
// in memory: a voter that starts agrees to nothing until any that it has forgotten are over.
//
// The package does no I/O and reads no clock. Messages may be lost, repeated and reordered.
package majority

import (
	"slices"

	"drover/internal/election"
	"drover/internal/lease"
)

// promised is how long a promise binds a voter.
var promised = lease.Wait(lease.AddressLength)

// reserve is how many fencing numbers a node sets aside at a time, so that no takeover waits for a disk.
const reserve = 1000

// Ledger is what a node keeps on its disk.
type Ledger struct {
	Roll Roll `json:"roll"`
	// Ceiling is at least any fencing number that this node has confirmed.
	Ceiling uint64 `json:"ceiling"`
}

// Message is a holder's question, or a voter's answer to one.
type Message struct {
	Answer bool
	Roll   Roll   // the sender's
	Fence  uint64 // the highest fencing number that the sender knows of
	// Run and Asked name the question: the asker's process, and the time on its clock.
	Run   uint64
	Asked lease.Instant
	// Keys are all that the asker needs, or those of them that the voter promises.
	// A question frees what its Run was promised and no longer names.
	Keys []election.Key

	// In an answer only.
	Sealed  bool   // Roll is on the voter's disk
	Ceiling uint64 // as on the voter's disk
}

// Send is a message to be sent.
type Send struct {
	To      election.NodeID
	Message Message
}

// Memory is all that a node must carry across an upgrade in place.
type Memory struct {
	Self  election.NodeID `json:"self"`
	Run   uint64          `json:"run"`
	Saved Ledger          `json:"saved"`
	Roll  Roll            `json:"roll"`
	Fence uint64          `json:"fence"`

	// As a voter.
	VotesFrom lease.Instant            `json:"votes_from"`
	Promises  map[election.Key]promise `json:"promises"`

	// As a holder.
	BeginsFrom lease.Instant  `json:"begins_from"` // no tenure begins before
	Claims     []claim        `json:"claims"`
	Leaving    []election.Key `json:"leaving"` // not claimed, but perhaps still in the kernel
	Asked      lease.Instant  `json:"asked"`
}

// Node is one node's part in all leases. After any call that gives it news, and at Due, call Step.
type Node struct {
	m         Memory
	due       lease.Instant
	farewells int               // questions still owed, to free what it has left
	sealed    []election.NodeID // the voters that have its roll on their disks
}

// Start is the memory of a process that has just started. run must differ from that of earlier ones.
func Start(now lease.Instant, self election.NodeID, run uint64, saved Ledger) Memory {
	return Memory{
		Self:       self,
		Run:        run,
		Saved:      saved,
		Roll:       saved.Roll,
		Fence:      max(saved.Ceiling, saved.Roll.Floor),
		VotesFrom:  now.Add(promised),
		Promises:   map[election.Key]promise{},
		BeginsFrom: now.Add(promised),
	}
}

// New returns a node that goes on from a memory.
func New(m Memory) *Node { return &Node{m: m} }

// Memory is valid until the next call.
func (n *Node) Memory() Memory { return n.m }

// Roll is the newest that this node knows. Its Epoch is 0 if there is none.
func (n *Node) Roll() Roll { return n.m.Roll }

// Adopt takes a roll, if it is newer than this node's.
func (n *Node) Adopt(now lease.Instant, r Roll) {
	if r.Compare(n.m.Roll) <= 0 {
		return
	}
	n.m.Roll = r
	n.m.Fence = max(n.m.Fence, r.Floor)
	n.sealed = nil
	n.due = 0
	for i := range n.m.Claims {
		n.m.Claims[i].grants = nil
	}
	// Voters that this roll does not name may have granted leases until now.
	n.Pause(now)
}

// Pause lets no tenure begin before what another node has now would have expired. Those under way go on.
func (n *Node) Pause(now lease.Instant) { n.m.BeginsFrom = now.Add(promised) }

// Unsaved returns the ledger that should be on the disk, if it is not.
func (n *Node) Unsaved() (Ledger, bool) {
	low := n.m.Saved.Ceiling < n.m.Fence+reserve/2
	stale := n.m.Roll.Compare(n.m.Saved.Roll) != 0
	return Ledger{Roll: n.m.Roll, Ceiling: n.m.Fence + reserve}, n.m.Roll.Epoch != 0 && (low || stale)
}

// Saved reports that what Unsaved returned is on the disk.
func (n *Node) Saved(l Ledger) { n.m.Saved = l }

// Receive takes in a message, and returns the answer if it calls for one.
func (n *Node) Receive(now lease.Instant, from election.NodeID, m Message) []Send {
	n.Adopt(now, m.Roll)
	n.m.Fence = max(n.m.Fence, m.Fence)
	if !m.Answer {
		return []Send{{To: from, Message: n.vote(now, from, m)}}
	}
	if m.Run != n.m.Run || m.Roll.Compare(n.m.Roll) != 0 {
		return nil
	}
	if m.Sealed && !slices.Contains(n.sealed, from) {
		n.sealed = append(n.sealed, from)
	}
	n.count(now, from, m)
	return nil
}
