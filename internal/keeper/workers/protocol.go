// Package workers is the process that carries traffic, and the keeper's side of
// it: the listening sockets, supervision and the self-check.
//
// The two talk over a SOCK_SEQPACKET pair. Each packet is a header and one file
// descriptor: a listening socket, or a fresh stream that carries one JSON request
// and its answer. No exchange depends on an earlier one, so a keeper that has
// re-executed itself can go on with the worker of its predecessor.
package workers

import (
	"net/netip"

	"drover/internal/api"
	"drover/internal/balancer"
	"drover/internal/config"
	"drover/internal/health"
	"drover/internal/kube/lb"
)

// protocolVersion rises only when a change cannot be made by adding fields or
// operations.
const protocolVersion = 1

type operation string

const (
	opSocket    operation = "socket"    // carries a listener for the next configure
	opConfigure operation = "configure" // setup -> greeting
	opNodes     operation = "nodes"     // []balancer.Node -> nothing
	opReplicas  operation = "replicas"  // []api.Location -> nothing
	opStatus    operation = "status"    // nothing -> []balancer.Status
	opWatch     operation = "watch"     // nothing -> an endless stream of news
	opCut       operation = "cut"       // []netip.Addr -> nothing
	opRetire    operation = "retire"    // retirement -> nothing

	opOverrides  operation = "overrides"   // []api.Override -> nothing
	opCutBackend operation = "cut-backend" // api.BackendRef -> nothing
	opStats      operation = "stats"       // nothing -> []api.PoolStats
	opScanned    operation = "scanned"     // nothing -> []netip.Addr
	opDNSStats   operation = "dns-stats"   // nothing -> api.DNSStats

	opLocker operation = "locker" // carries the kernel path's locker
	opKernel operation = "kernel" // kernelOrders -> nothing

	opGoroutines operation = "goroutines" // nothing -> int
)

type header struct {
	Version  int             `json:"version"`
	Op       operation       `json:"op"`
	Endpoint config.Endpoint `json:"endpoint,omitzero"`
}

// answer is what comes back on a stream.
type answer[T any] struct {
	Error string `json:"error,omitempty"`
	Value T      `json:"value"`
}

type nothing struct{}

// setup is all that a worker needs, besides the sockets sent before it.
type setup struct {
	Bundle    config.Bundle    `json:"bundle"`
	Base      string           `json:"base"`
	NoExec    bool             `json:"no_exec,omitempty"`
	SelfCheck health.SelfCheck `json:"self_check"`
	// Private is a listener on loopback that answers only the self-check.
	Private netip.AddrPort  `json:"private"`
	Nodes   []balancer.Node `json:"nodes"`

	Overrides []api.Override `json:"overrides,omitempty"`
	// Scanned is what the scans of an earlier worker have found.
	Scanned []netip.Addr `json:"scanned,omitempty"`
	// Vetoes is the backends that said no to an earlier worker.
	Vetoes balancer.Vetoes `json:"vetoes,omitempty"`
	// Replicas is nil while the keeper does not know them.
	Replicas []api.Location `json:"replicas"`

	Kubernetes lb.Snapshot `json:"kubernetes,omitzero"`
}

type greeting struct {
	Version string `json:"version"`
}

// retirement makes a worker stop accepting, and exit once its connections have
// ended or the grace is over.
type retirement struct {
	GraceMillis int64 `json:"grace_ms"` // 0: no limit
}

// news is an event, or else the balancers' reach and vetoes, and the worker's warnings.
type news struct {
	Event *api.Event       `json:"event,omitempty"`
	Reach map[string]Reach `json:"reach,omitempty"`

	Warnings []api.Warning   `json:"warnings,omitempty"`
	Vetoes   balancer.Vetoes `json:"vetoes,omitempty"`
}

// Reach is whether a balancer can connect to any of its backends.
type Reach struct {
	Checked   bool `json:"checked"`
	Reachable bool `json:"reachable"`
}
