package runner

import (
	"fmt"
	"time"

	"drover/internal/config"
	"drover/internal/lease"
	"drover/internal/runner/guard"
)

// Key identifies a replica on this node. Two versions of one index may run
// side by side during a rollout.
type Key struct {
	Service string `json:"service"`
	Index   int    `json:"index"`
	Version string `json:"version"` // config.Workload.Version
}

// Name is the replica's name, such as web-0.
func (k Key) Name() string { return fmt.Sprintf("%s-%d", k.Service, k.Index) }

// Wanted is a replica that should run on this node.
type Wanted struct {
	Key
	// Workload may be nil for a version that the config no longer has. The
	// runner then uses the one that it was last given for this Key, also after
	// a reboot, and reports Failed if it never had one.
	Workload *config.Workload `json:"workload,omitempty"`
	// Host is the replica's DNS name, and Peers those of all replicas of its
	// service, by index. A change to them or to Count restarts nothing: the
	// program sees it when it next starts.
	Host  string   `json:"host,omitempty"`
	Peers []string `json:"peers,omitempty"`
	Count int      `json:"count,omitempty"` // of the service's replicas
	// Pin is the image that the cluster has chosen for the version. nil keeps the last one.
	// With AwaitsPin, a first start waits a while for it.
	Pin       *config.Image `json:"pin,omitempty"`
	AwaitsPin bool          `json:"-"`
	// Fence is an exclusive replica's fencing number. A new one restarts it.
	Fence uint64 `json:"fence,omitempty"`
	// Lease is the time by which an exclusive replica has ended, whatever
	// becomes of the keeper. Derive it from a guard.Now() taken before the
	// renewal was asked for, and extend it by calling Set again. The replica is
	// told to stop lease.StopMargin earlier, and starts again if the lease is
	// extended after that. Zero extends nothing. A time.Time would not do: its
	// clock stands still while the machine is suspended.
	Lease lease.End `json:"-"`
	// Once is set exactly for the Wanted of a runner of jobs.
	Once *guard.Once `json:"once,omitempty"`
}

// State is where a replica is in its life.
type State string

// The states of a replica.
const (
	// Waiting is for a lease, or for a predecessor to give up a port or data.
	Waiting State = "waiting"
	// Starting covers pulling an image, and running without having been ready.
	Starting State = "starting"
	// Ready has a reason only while a changed check fails, which then does not count.
	Ready State = "ready"
	// NotReady runs and has been ready, but now fails its check.
	NotReady State = "not-ready"
	// Restarting has exited, and waits out its back-off.
	Restarting State = "restarting"
	// Failed could not be started here: no program, user, engine, image or
	// free port. The runner keeps trying, with back-off.
	Failed State = "failed"
	// Draining is no longer wanted, and serves the connections that it has.
	Draining State = "draining"
	// Stopping has been told to end. Once all of its processes have, the
	// replica is no longer listed.
	Stopping State = "stopping"
)

// Replica is the state of a replica on this node.
type Replica struct {
	Key
	Fence    uint64            `json:"fence,omitempty"`
	State    State             `json:"state"`
	Reason   string            `json:"reason,omitempty"`  // one printable line
	Warning  string            `json:"warning,omitempty"` // such as a limit that is not enforced
	Since    time.Time         `json:"since"`             // of State
	Ports    map[string]uint16 `json:"ports,omitempty"`   // on the node's address, by name
	PID      int               `json:"pid,omitempty"`
	Restarts int               `json:"restarts,omitempty"`
	Image    *config.Image     `json:"image,omitempty"`   // that it runs, or would
	Outcome  *guard.Outcome    `json:"outcome,omitempty"` // of a job's attempt that has ended
}
