// Package api is the control API: its types, which are also the stable JSON of
// the command line, its client and its server.
package api

import (
	"net/netip"
	"time"

	"drover/internal/notice"
)

// Status is the whole cluster as one node sees it.
type Status struct {
	Cluster   string          `json:"cluster"`
	Node      string          `json:"node"` // the node that answered
	Revision  int64           `json:"revision"`
	Nodes     []Node          `json:"nodes"`
	Store     Store           `json:"store"`
	Addresses []Address       `json:"addresses"`
	Balancers []Balancer      `json:"balancers"`
	Services  []Service       `json:"services"`
	Jobs      []Job           `json:"jobs"`
	Warnings  notice.Warnings `json:"warnings"`

	Kubernetes *Kubernetes `json:"kubernetes,omitempty"`
}

// NodeState is whether a node takes part in the cluster.
type NodeState string

// The states of a node.
const (
	NodeUp       NodeState = "up"
	NodeDraining NodeState = "draining" // drained, with connections left
	NodeDrained  NodeState = "drained"
	NodeDown     NodeState = "down"
)

// StoreRole is a node's part in the store.
type StoreRole string

// StoreNone is the role of a node that runs no store.
const StoreNone StoreRole = "none"

// Node is one machine of the cluster.
type Node struct {
	Name    string            `json:"name"`
	ID      string            `json:"id"`
	Address netip.Addr        `json:"address"`
	State   NodeState         `json:"state"`
	Store   StoreRole         `json:"store"`
	Version string            `json:"version,omitempty"`
	Labels  map[string]string `json:"labels,omitempty"`
	// Evicting says that its drain waits for pods to leave.
	Evicting bool `json:"evicting,omitempty"`
}

// Store is the state of the store's quorum.
type Store struct {
	Quorum   bool `json:"quorum"`
	Survives int  `json:"survives"` // how many more voters may fail
	StoreDetail
}

// Address is a floating address and who serves it.
type Address struct {
	Name     string       `json:"name"`
	IPs      []netip.Addr `json:"ips"`
	Holder   string       `json:"holder"` // empty while no node holds it
	Since    time.Time    `json:"since,omitzero"`
	Reason   string       `json:"reason,omitempty"` // why this holder, or why none
	Standbys []string     `json:"standbys"`         // fit nodes, the next holder first
	Draining []Drain      `json:"draining,omitempty"`
	Unfit    []Unfit      `json:"unfit,omitempty"`

	Exclusive bool     `json:"exclusive,omitempty"`
	Voters    []string `json:"voters,omitempty"` // of an exclusive address's lease
}

// Drain is a former holder that still serves its connections.
type Drain struct {
	Node        string `json:"node"`
	Connections int    `json:"connections"`
}

// Unfit is a node that should not hold an address, and why.
type Unfit struct {
	Node   string `json:"node"`
	Reason string `json:"reason"`
}

// Balancer is a balancer as the node that carries its traffic sees it.
type Balancer struct {
	Name        string    `json:"name"`
	Node        string    `json:"node"` // whose view this is
	Listen      []string  `json:"listen"`
	Connections int       `json:"connections"`
	Backends    []Backend `json:"backends"`
	// Path is "kernel" or "proxy". PathReason says why a balancer that asks for the
	// kernel path uses the proxy, wholly or in part.
	Path       string `json:"path,omitempty"`
	PathReason string `json:"path_reason,omitempty"`
}

// Backend is one host behind a balancer.
type Backend struct {
	Name        string         `json:"name"`
	Address     netip.AddrPort `json:"address"`
	State       string         `json:"state"`
	Reason      string         `json:"reason,omitempty"`
	Since       time.Time      `json:"since,omitzero"`
	Weight      int            `json:"weight"`
	Backup      bool           `json:"backup,omitempty"`
	Connections int            `json:"connections"`
	Total       uint64         `json:"total"`
}

// Warning is something that an operator should look at.
type Warning = notice.Warning

// Event is something that happened, with its reason.
type Event = notice.Event
