package election

import (
	"net/netip"
	"time"
)

// NodeID identifies a node. Zero is no node.
type NodeID uint64

// Key identifies a floating address, the same on every node.
type Key uint32

// Phase is how far a node has come in its life.
type Phase uint8

// The phases, in order. Their numbers are on the wire.
const (
	Checking  Phase = iota // it does not know its own fitness yet
	Listening              // it waits to hear who holds what
	Running
	Gone // it has stopped, and says so to spare its peers the timeout
)

// Role is what a node does for one address.
type Role uint8

// The roles. Their numbers are on the wire.
const (
	Standby  Role = iota
	Holding       // it has the address and answers for it
	Offering      // it still serves, and has asked Claim.Next[0] to take over
	Draining      // it serves only the connections it had as the holder
)

func (r Role) String() string {
	switch r {
	case Holding:
		return "holding"
	case Offering:
		return "offering"
	case Draining:
		return "draining"
	default:
		return "standby"
	}
}

// InCharge reports whether the role keeps other nodes from taking the address.
func (r Role) InCharge() bool { return r == Holding || r == Offering }

// Fitness is how well a node would serve an address. Higher is better.
type Fitness uint8

// The levels of fitness. Between Drained and Fit lie those of CutOff.
const (
	Ineligible  Fitness = 0 // never holds
	Broken      Fitness = 1 // its data path does not answer
	CheckFailed Fitness = 2
	Drained     Fitness = 3
	Fit         Fitness = 255
)

// CutOff is the fitness of a node on which this many of an address's balancers
// reach no backend.
func CutOff(balancers int) Fitness {
	return Fit - Fitness(min(balancers, int(Fit-Drained)-1))
}

// Via is how a node is reached on an address's own link. The election only
// carries it; nodes use it to pass packets to each other during a handover.
type Via struct {
	MAC    [6]byte
	V4, V6 netip.Addr
}

// Claim is what a node says about one address.
type Claim struct {
	Key        Key
	Role       Role
	Fitness    Fitness
	Preference uint8 // higher is preferred; 0: not at all
	Ready      bool  // the kernel reflects Role
	Deaf       bool  // the holder hears no peer and no IP packet, or has stepped aside
	Pinned     bool  // an operator chose the holder, which outweighs Preference
	Ceded      bool  // a router outside the cluster has the address for now
	// Unannounced is set by a holder that took the address while deaf, or has been
	// off the link, until it has drawn the clients to itself.
	Unannounced bool
	// Cause is why it is in charge, or why it has just lost to another holder.
	Cause  Cause
	Tenure time.Duration
	// Holder, from a node that is not in charge, is the node it hears directly
	// saying that it is.
	Holder NodeID
	// Next, from the node in charge, is its standbys in order of succession.
	Next [2]NodeID
	Via  Via // set during a handover
	Findings
}

// Findings is what a claim says of faults and of the address's link. Earlier releases leave it zero.
type Findings struct {
	Reach  Reach
	Faults Faults
	Moves  uint8 // in a row that the holder's faults have followed
	Tried  bool  // this standby has lately given the address up for a fault
}

// Heard says how long ago a node last heard another one directly.
type Heard struct {
	Node NodeID
	Age  time.Duration
}

// Heartbeat is all that one node tells another. Each one is complete, so any
// may be lost. The transport delivers them authenticated, and never one that is
// older than another already delivered.
type Heartbeat struct {
	From  NodeID
	Phase Phase
	Ask   bool // answer at once
	// Interval is when the receiver may expect the next heartbeat.
	Interval time.Duration
	Heard    []Heard
	Claims   []Claim
}

// Send is a heartbeat to be sent.
type Send struct {
	To        NodeID
	Heartbeat Heartbeat
	Urgent    bool // use every path to the peer, not only the usual one
}
