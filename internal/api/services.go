package api

import (
	"net/http"
	"time"
)

// The routes of services.
var (
	PostScale   = Route[ScaleRequest, Applied]{http.MethodPost, "/v1/scale"}
	PostAbandon = Route[AbandonRequest, Abandoned]{http.MethodPost, "/v1/abandon"}
	PostWhatIf  = Route[WhatIfRequest, WhatIf]{http.MethodPost, "/v1/whatif"}
)

// ServiceState is how a service as a whole is doing.
type ServiceState string

// The states of a service.
const (
	ServiceSteady   ServiceState = "steady"
	ServiceChanging ServiceState = "changing"
	ServiceDegraded ServiceState = "degraded" // replicas wait, are not ready or cannot be updated
	ServiceHalted   ServiceState = "halted"   // a new version does not become ready, or stay so
	ServiceFrozen   ServiceState = "frozen"   // the store has no quorum
)

// Service is a scheduled service.
type Service struct {
	Name     string       `json:"name"`
	State    ServiceState `json:"state"`
	Reason   string       `json:"reason,omitempty"`
	Version  string       `json:"version,omitempty"`      // the wanted one
	Good     string       `json:"good_version,omitempty"` // the last that has proved itself
	Canary   int          `json:"canary,omitempty"`       // the copies of Version at which its rollout holds
	Unable   []Unfit      `json:"unable,omitempty"`       // the nodes that cannot run Version
	Wanted   int          `json:"wanted"`
	Ready    int          `json:"ready"`
	Replicas []Replica    `json:"replicas"` // an index is there twice while it moves
	Notes    []string     `json:"notes,omitempty"`

	// Settings identifies what the config says of it, which may change under one version.
	Settings string `json:"settings,omitempty"`
	// Former is the good version of the program before that of Good.
	Former string `json:"former_version,omitempty"`
	// CanaryShare is the percentage of the traffic that a canary of it takes.
	CanaryShare int `json:"canary_share,omitempty"`
	// RolledBackTo is the revision whose definition runs in place of the file's.
	RolledBackTo int64 `json:"rolled_back_to,omitempty"`
}

// Replica is one copy of a service.
type Replica struct {
	Index    int               `json:"index"`
	Node     string            `json:"node"` // empty while it has no place
	State    string            `json:"state"`
	Reason   string            `json:"reason,omitempty"`
	Refusals []Unfit           `json:"refusals,omitempty"` // of a waiting replica, by each node
	Warning  string            `json:"warning,omitempty"`
	Failure  string            `json:"failure,omitempty"` // why it is not expected to become ready, or to stay so
	Since    time.Time         `json:"since,omitzero"`
	Version  string            `json:"version,omitempty"`
	Ports    map[string]uint16 `json:"ports,omitempty"`
	PID      int               `json:"pid,omitempty"`
	Restarts int               `json:"restarts,omitempty"`
	Fence    uint64            `json:"fence,omitempty"`
	Canary   bool              `json:"canary,omitempty"`
}

// ScaleRequest asks for a revision with another number of replicas.
type ScaleRequest struct {
	Service  string `json:"service"`
	Replicas int    `json:"replicas"`
}

// AbandonRequest names a replica that is to give up its data.
type AbandonRequest struct {
	Replica string `json:"replica"`
}

// Abandoned names the node on which the data was left.
type Abandoned struct {
	Node string `json:"node"`
}

// WhatIfRequest names a node, or nodes by LABEL=VALUE.
type WhatIfRequest struct {
	Lose string `json:"lose"`
}

// WhatIf is what the loss of some nodes would do.
type WhatIf struct {
	Nodes     []string      `json:"nodes"`
	Addresses []Move        `json:"addresses"` // To is empty if no fit node is left
	Store     StoreLoss     `json:"store"`
	Services  []ServiceLoss `json:"services"`
	Jobs      []JobLoss     `json:"jobs,omitempty"`  // those that it touches
	Drain     []Obstacle    `json:"drain,omitempty"` // what would refuse the drain of a single node
}

// Obstacle is a service that cannot spare its replicas on a node.
type Obstacle struct {
	Service string `json:"service,omitempty"`
	Reason  string `json:"reason"`
	Passing bool   `json:"passing,omitempty"` // it should end by itself
}

// StoreLoss is the store after a loss.
type StoreLoss struct {
	Quorum bool `json:"quorum"`
	Voters int  `json:"voters"`
	Left   int  `json:"left"`
}

// ServiceLoss counts a service's ready replicas before, just after and long after a loss.
type ServiceLoss struct {
	Name     string   `json:"name"`
	Wanted   int      `json:"wanted"`
	Ready    int      `json:"ready"`
	Left     int      `json:"left"`
	Majority bool     `json:"majority"` // Left is more than half of Wanted
	Recovers int      `json:"recovers"`
	Notes    []string `json:"notes,omitempty"`
}
