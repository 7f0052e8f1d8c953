// Package scheduler keeps the cluster's schedule: which node runs which replica.
// It turns what the nodes report into a placement.State, and placement's
// decision into the next schedule. One node at a time writes it, and every
// write is conditional, so two that both believe they lead do no harm.
package scheduler

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	"drover/internal/config"
	"drover/internal/placement"
)

// Format is the version of Schedule and Report, however they are stored. A node leaves a newer one alone.
const Format = 1

// Lease is how long an exclusive replica may run after its node has last read,
// from a quorum, that it should. So a lease after the schedule has taken it
// away, it has ended.
const Lease = 10 * time.Second

// Schedule is the record of where replicas run.
type Schedule struct {
	Format int `json:"format"`
	// Serial rises with every change, also across a restore.
	Serial int64  `json:"serial"`
	Era    string `json:"era"`    // the store and generation in which it was written
	Leader string `json:"leader"` // the ID of the node that wrote it
	// Restored keeps exclusive replicas waiting for the leases of an earlier era.
	Restored    bool                `json:"restored,omitempty"`
	Assignments []Assignment        `json:"assignments,omitempty"` // oldest first
	Homes       []Home              `json:"homes,omitempty"`
	Abandoned   []Home              `json:"abandoned,omitempty"` // folders that an operator has given up
	Bars        []Bar               `json:"bars,omitempty"`
	Good        []Good              `json:"good,omitempty"`     // at most one for each service
	Images      []Pin               `json:"images,omitempty"`   // oldest first
	Absences    map[string]Absences `json:"absences,omitempty"` // by node ID
}

// Key identifies a copy of a replica on one node.
type Key struct {
	Service string `json:"service"`
	Index   int    `json:"index"`
	Version string `json:"version"`
}

// replica is the replica's name, such as web-0.
func (k Key) replica() string { return fmt.Sprintf("%s-%d", k.Service, k.Index) }

// Host is a node. Its name is kept for when the cluster has forgotten it.
type Host struct {
	ID   string `json:"node_id"`
	Name string `json:"node"`
}

// Assignment is one copy of a replica. A Stopping one is kept until its node
// says that it has ended.
type Assignment struct {
	Key
	Host
	Phase     placement.Phase  `json:"phase"`            // Ready: it has been ready at some time
	Serial    int64            `json:"serial,omitempty"` // of the schedule that started or stopped it
	Fence     uint64           `json:"fence,omitempty"`  // of an exclusive replica
	Resources config.Resources `json:"resources,omitzero"`
	Ports     []uint16         `json:"ports,omitempty"`
	Canary    int              `json:"canary,omitempty"` // as in api.Location
	Conduct
}

// Runs reports whether the node should run the copy.
func (a Assignment) Runs() bool {
	return a.Phase != placement.Reserved && a.Phase != placement.Stopping
}

// Home is where a replica's data is. It outlasts the replica and its service.
type Home struct {
	Service string `json:"service"`
	Index   int    `json:"index"`
	Host
	Filled bool `json:"filled,omitempty"` // the node has been seen to have data there
}

// Bar keeps a service from a node that has failed to run it, for longer each time.
type Bar struct {
	Service string `json:"service"`
	Version string `json:"version"`
	Node    string `json:"node_id"`
	Reason  string `json:"reason"`
	Count   int    `json:"count"`
	Lifted  bool   `json:"lifted,omitempty"`
}

// Absences is a node's recent history of going down.
type Absences struct {
	Count  int  `json:"count"`
	Down   bool `json:"down,omitempty"`
	Steady bool `json:"steady,omitempty"` // it has been back for long enough
}

// Report is the record of what one node runs and could run.
type Report struct {
	Format   int               `json:"format"`
	Era      string            `json:"era"`
	Seen     int64             `json:"seen,omitempty"`   // the Serial that it has put into effect
	Config   string            `json:"config,omitempty"` // the digest for which Unable holds
	Capacity config.Resources  `json:"capacity"`
	Drained  bool              `json:"drained,omitempty"`
	Unable   map[string]string `json:"unable,omitempty"` // by service
	// Forced says that the drain takes even the replicas that cannot be spared.
	Forced bool `json:"forced,omitempty"`
	// UnableGood is Unable for the last good versions of the services that have a newer one.
	UnableGood map[string]string `json:"unable_good,omitempty"`
	Copies     []Copy            `json:"copies,omitempty"`
	Images     []Pin             `json:"images,omitempty"` // of the copies
	// Unenforced says, by service, which limits it cannot set.
	Unenforced map[string]string `json:"unenforced,omitempty"`
	Data       *Survey           `json:"data,omitempty"`    // nil from an earlier release
	Numbers    []Numbered        `json:"numbers,omitempty"` // only while a service that has one changes its version
	// Layout is the newest way of storing the schedule that the node reads.
	Layout int `json:"layout,omitempty"`
}

// Copy is a replica as its node sees it.
type Copy struct {
	Key
	State    string            `json:"state"` // as in status
	Reason   string            `json:"reason,omitempty"`
	Warning  string            `json:"warning,omitempty"`
	Since    time.Time         `json:"since,omitzero"`
	Fence    uint64            `json:"fence,omitempty"`
	Ports    map[string]uint16 `json:"ports,omitempty"`
	PID      int               `json:"pid,omitempty"`
	Restarts int               `json:"restarts,omitempty"`
}

// The states of a copy that scheduling tells apart.
const (
	stateWaiting    = "waiting"
	stateStarting   = "starting"
	stateReady      = "ready"
	stateNotReady   = "not-ready"
	stateRestarting = "restarting"
	stateFailed     = "failed"
	stateDraining   = "draining"
	stateStopping   = "stopping"
	stateUnknown    = "unknown" // its node is down
)

// View is the cluster as one node knows it.
type View struct {
	Self     string // this node's ID
	Quorum   bool
	Era      string
	Restored bool // the store is not in its first generation
	Services []config.Service
	Config   string // the digest of the config that has them
	Members  []Member
	Expected int // how many nodes the config names
	Schedule Schedule
	Reports  map[string]Report // by node ID
}

// Member is a node of the cluster.
type Member struct {
	Host
	Addr   netip.Addr
	Labels config.Labels
	Heard  bool // its heartbeats reach this node
	Alive  bool // by gossip, which is slower but asks other nodes too
	// OffStore says that its store process does not answer, so it can neither
	// renew a lease nor report that.
	OffStore bool
}

func (v View) member(id string) Member {
	if i := slices.IndexFunc(v.Members, func(m Member) bool { return m.ID == id }); i >= 0 {
		return v.Members[i]
	}
	return Member{}
}

// Addr is the address of the node with this ID, if it is a member.
func (v View) Addr(id string) netip.Addr { return v.member(id).Addr }

// copyOf returns what an assignment's node says of it, once it has heard of it.
func (v View) copyOf(a Assignment) (Copy, bool) {
	report := v.Reports[a.ID]
	i := slices.IndexFunc(report.Copies, func(c Copy) bool { return c.Key == a.Key })
	if i < 0 || a.Phase == placement.Reserved || a.Runs() && report.Seen < a.Serial {
		return Copy{}, false
	}
	return report.Copies[i], true
}

// SeenByAll reports whether every node that is up has put a schedule into effect.
func (v View) SeenByAll(serial int64) bool {
	return !slices.ContainsFunc(v.Members, func(m Member) bool { return m.Heard && m.ID != v.Self && v.Reports[m.ID].Seen < serial })
}
