// Package protocol is what the keeper says to a worker and to the privileged process,
// and they to it.
//
// The two talk over a SOCK_SEQPACKET pair. Each packet is a header and one file
// descriptor: a listening socket, or a fresh stream that carries one JSON request
// and its answer. No exchange depends on an earlier one, so a keeper that has
// re-executed itself can go on with the worker of its predecessor.
package protocol

import (
	"net/netip"

	"drover/internal/api"
	"drover/internal/balancer"
	"drover/internal/config"
	"drover/internal/health"
	"drover/internal/kube/lb"
	"drover/internal/notice"
)

// Version rises only when a change cannot be made by adding fields or
// operations.
const Version = 1

// Name names what a packet's descriptor is for.
type Name string

// These are no Op.
const (
	Socket Name = "socket" // carries a listener for the next Configure
	Locker Name = "locker" // carries the kernel path's locker, to the process that loads it
	Watch  Name = "watch"  // carries an endless stream of News
)

// The inputs.
var (
	Nodes     = Input[[]balancer.Node]{"nodes"}
	Replicas  = Input[[]api.Location]{"replicas"} // nil keeps those that the worker knows
	Overrides = Input[[]api.Override]{"overrides"}
)

// What the keeper asks of a worker.
var (
	Configure  = Op[Setup, Nothing]{"configure"}
	Kernel     = Op[KernelOrders, Nothing]{"kernel"}
	Cut        = Op[[]netip.Addr, Nothing]{"cut"}
	CutBackend = Op[api.BackendRef, Nothing]{"cut-backend"}
	Retire     = Op[Retirement, Nothing]{"retire"}

	Status     = Op[Nothing, []balancer.Status]{"status"}
	Stats      = Op[Nothing, []api.PoolStats]{"stats"}
	DNSStats   = Op[Nothing, api.DNSStats]{"dns-stats"}
	DNSClients = Op[Nothing, int]{"dns-clients"}
	Goroutines = Op[Nothing, int]{"goroutines"}
)

// Setup is all that a worker needs, besides the sockets sent before it.
type Setup struct {
	Excerpt *config.Excerpt `json:"excerpt,omitempty"`
	// Bundle stands in for it under a keeper that confines no worker.
	Bundle    config.Bundle    `json:"bundle,omitzero"`
	Base      string           `json:"base"`
	NoExec    bool             `json:"no_exec,omitempty"`
	SelfCheck health.SelfCheck `json:"self_check"`
	// Private is a listener on loopback that answers only the self-check.
	Private netip.AddrPort `json:"private"`
	Inputs  Inputs         `json:"-"`

	// WindDown is set once the node is stopping.
	WindDown bool `json:"wind_down,omitempty"`

	// Scanned is what the scans of an earlier worker have found.
	Scanned []netip.Addr `json:"scanned,omitempty"`
	// Vetoes is the backends that said no to an earlier worker.
	Vetoes balancer.Vetoes `json:"vetoes,omitempty"`

	Kubernetes lb.Snapshot `json:"kubernetes,omitzero"`
}

// Retirement makes a worker stop accepting, and exit once its connections have
// ended or the grace is over.
type Retirement struct {
	GraceMillis int64 `json:"grace_ms"` // 0: no limit
}

// News is an event, or else the balancers' reach, vetoes and scanned hosts, and the worker's warnings.
type News struct {
	Event *notice.Event    `json:"event,omitempty"`
	Reach map[string]Reach `json:"reach,omitempty"`

	Warnings notice.Warnings `json:"warnings,omitempty"`
	Vetoes   balancer.Vetoes `json:"vetoes,omitempty"`
	Scanned  []netip.Addr    `json:"scanned,omitempty"`
	// Stale asks for a new worker, as this one's confinement no longer fits; see child.Outdated.
	Stale bool `json:"stale,omitempty"`
}

// Reach is whether a balancer can connect to any of its backends.
type Reach struct {
	Checked   bool `json:"checked"`
	Reachable bool `json:"reachable"`
}

// KernelOrders are sent four times a second while the kernel path is in use.
type KernelOrders struct {
	Held []netip.Addr `json:"held"`
	Port uint16       `json:"port"`
	Keys [][]byte     `json:"keys"` // the first is used, and all are accepted
}
