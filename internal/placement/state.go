// Package placement decides where replicas go. One function, Decide, serves
// scaling, recovery, rollouts, drains and rebalancing. It does no I/O, reads no
// clock, and gives the same answer to the same State.
package placement

import (
	"fmt"

	"drover/internal/config"
)

// State is all that a decision depends on.
type State struct {
	Nodes    []Node // among equal nodes, the earlier is chosen
	Services []Service
	Replicas []Replica // oldest first; each on one of Nodes
}

// Node is a machine.
type Node struct {
	Name     string // unique
	Labels   config.Labels
	Capacity config.Resources
	Down     bool
	Former   bool // it is down, and no member any more
	Drained  bool
	Forced   bool // its drain also takes the replicas that their services cannot spare
	// Unsteady is a node that has only just returned. It gets a replica only if
	// that needs a place and no other node has one.
	Unsteady bool
	Unable   map[string]string // why it cannot start a service, by name
	// UnableGood is the same for a service's last good version.
	UnableGood map[string]string
	// Reluctant says why it would run a service badly, by name. It gets a replica only if no other node takes that.
	Reluctant map[string]string
}

// Service is what is wanted, and the rules for it. Nodes that lack a label of
// Spread, MaxPer or Majority count as one group.
type Service struct {
	Name       string
	Replicas   int
	Everywhere bool
	Where      config.Selector
	Spread     []string // widest first; the node itself is always the last
	MaxPer     map[string]int
	Majority   string
	Conflicts  []string // globs, which never match the service itself
	With       []string
	Data       bool
	Exclusive  bool
	// Homes names the node that has an index's data. That replica runs there or waits.
	Homes map[int]string
	// Held says why an index of Homes gets no copy for now. Its home may then be "".
	// Unheard says the same of all other indexes.
	Held    map[int][]Refusal
	Unheard []Refusal
	Shape
	// Good is the last version that has proved itself, unless that is the wanted one.
	Good *Shape
	// Halted says that the wanted version fails. It gets no more replicas.
	Halted bool
	// Canary holds the rollout at so many copies of the wanted version, beside the
	// full count of the good one. Where no extra copy is legal, they take the places
	// of good ones, but never of the last.
	Canary int
}

// Shape is one version of a service, and what a copy of it takes from its node.
type Shape struct {
	Version   string
	Resources config.Resources
	Ports     []uint16
}

// FromConfig takes the rules of a configured service.
func FromConfig(s config.Service) Service {
	return Service{
		Name: s.Name, Replicas: s.Replicas, Everywhere: s.Everywhere, Where: s.Where, Spread: s.Spread,
		MaxPer: s.MaxPer, Majority: s.Majority, Conflicts: s.Conflicts, With: s.With, Data: s.Data, Exclusive: s.Exclusive,
		Canary: s.HeldAt(), Shape: Shape{s.Version, s.Resources, s.FixedPorts()},
	}
}

// Phase is where a copy is in its life. The caller moves a copy among Starting,
// Ready and Unready, and removes one that has stopped. Decide does the rest.
type Phase string

// The phases.
const (
	Reserved Phase = "reserved" // has a place, and may not start yet
	Starting Phase = "starting" // has never been ready
	Ready    Phase = "ready"
	Unready  Phase = "unready"
	Leaving  Phase = "leaving" // runs until the services that must be beside it have gone
	Stopping Phase = "stopping"
)

// Proof is how long a copy has stayed ready. The caller raises it.
type Proof string

// The degrees of proof.
const (
	Unproven  Proof = "unproven"
	Promising Proof = "promising" // enough if another copy has proved the version
	Proven    Proof = ""
)

// Replica is one copy of a replica. While a replica moves, it has two.
type Replica struct {
	Service string
	Index   int
	Node    string
	Phase   Phase
	// Lost gives up a copy on a node that is down: it no longer counts as running.
	Lost  bool
	Proof Proof
	// Failed is a copy that is not expected to become ready, or to stay so.
	Failed bool
	Tag    int // the caller's own; 0 in a new copy
	Shape
}

// Name is the replica's name, such as web-0.
func (r Replica) Name() string { return fmt.Sprintf("%s-%d", r.Service, r.Index) }

// Decision is what can be done now.
type Decision struct {
	Replicas []Replica // those of the next State
	Steps    []Step    // what has changed, and why
	Waiting  []Waiting
	Notes    []Note
}

// Action is a kind of Step.
type Action string

// The actions.
const (
	Reserve Action = "reserve"
	Start   Action = "start"
	Dismiss Action = "dismiss" // to Leaving
	Stop    Action = "stop"
	Cancel  Action = "cancel" // of a reservation
)

// Step is one change to one copy.
type Step struct {
	Action Action
	Replica
	Reason string
}

// Waiting is a replica that cannot start.
type Waiting struct {
	Service  string
	Index    int
	Refusals []Refusal // shared among a service's replicas
}

// Refusal is why a node does not take a replica.
type Refusal struct{ Node, Reason string }

// NoteKind is a kind of Note.
type NoteKind string

// The kinds of note.
const (
	Uneven    NoteKind = "uneven"    // a better node exists, and cannot be used
	Misplaced NoteKind = "misplaced" // a replica stays where it should not
	Outdated  NoteKind = "outdated"  // a replica cannot be updated
)

// Note explains something that Decide would change if it could.
type Note struct {
	Kind     NoteKind
	Service  string
	Node     string // of the replica that it is about
	Text     string
	Stays    string // Misplaced: the same, without why it should leave
	Refusals []Refusal
}
