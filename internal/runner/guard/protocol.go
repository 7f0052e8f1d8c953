// Package guard is the process that stands between the keeper and one replica.
// It starts the replica and starts it again, keeps its output, and ends an
// exclusive one before its lease runs out. It needs no keeper for any of that.
//
// A guard listens on a socket in the replica's folder. A keeper that connects
// sends Orders and gets Reports, as JSON. So a keeper finds a replica again by
// its folder, and never relies on a remembered process ID. The two may be of
// different versions: fields can be added, but none may change its meaning.
package guard

import (
	"net/netip"

	"golang.org/x/sys/unix"

	"drover/internal/config"
	"drover/internal/lease"
)

// Protocol is the version of Order and Report.
const Protocol = 3

// EndsRunsFrom is the first Protocol whose guards obey Order.End.
const EndsRunsFrom = 3

// SandboxesFrom is the first Protocol whose guards have a sandbox. An earlier one
// starts a process that names no user as root.
const SandboxesFrom = 2

// ListenerFD is where a guard finds its listening socket.
const ListenerFD = 3

// Now reads the clock of leases, which all processes of a machine share.
func Now() lease.Instant {
	var ts unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &ts) // fails only for an unknown clock
	return lease.Instant(ts.Nano())
}

// Launch is all that it takes to start a replica.
type Launch struct {
	Service  string            `json:"service"`
	Index    int               `json:"index"`
	Workload config.Workload   `json:"workload"`
	Fence    uint64            `json:"fence,omitempty"`
	Ports    map[string]uint16 `json:"ports,omitempty"`
	Node     string            `json:"node"`
	Address  netip.Addr        `json:"address"`
	Host     string            `json:"host,omitempty"`
	Peers    []string          `json:"peers,omitempty"`
	Count    int               `json:"count,omitempty"`
	Folders  Folders           `json:"folders"`
	Private  Private           `json:"private,omitzero"`
	// Pin is the image that all replicas of the version run, once the cluster has chosen
	// one. AwaitsPin says that it will.
	Pin       *config.Image `json:"pin,omitempty"`
	AwaitsPin bool          `json:"awaits_pin,omitempty"`
	Once      *Once         `json:"once,omitempty"` // nil: a replica, which starts again
}

// Private are the files of the config, which a sandbox hides. They are absolute.
type Private struct {
	// Secrets are hidden wherever they are, as are the config file and private keys.
	Secrets []string `json:"secrets,omitempty"`
	// Named are hidden if they lie in one of Folders. Others are the machine's too.
	Named   []string `json:"named,omitempty"`
	Folders []string `json:"folders,omitempty"` // of the config and of the secret
}

// Folders are absolute.
type Folders struct {
	Base string `json:"base"` // where the config's relative paths start
	Root string `json:"root"` // the node's data folder
	Own  string `json:"own"`  // this replica's, which goes with it
	Data string `json:"data"`
	Logs string `json:"logs"`
}

// Order is what a keeper wants. A guard's first one has a Launch.
type Order struct {
	Protocol int `json:"protocol"`
	// Launch counts from the next start. Another Fence brings that about.
	Launch *Launch `json:"launch,omitempty"`
	// Lease is that of the latest Launch's Fence. It never goes back.
	Lease lease.End `json:"lease,omitempty"`
	// ReadyRun is the run that passes its check, kept for the next keeper.
	ReadyRun int `json:"ready_run,omitempty"`
	// End ends one run, after which the replica starts again.
	End End `json:"end,omitzero"`
	// Stop ends the replica and then the guard. It cannot be taken back.
	Stop bool `json:"stop,omitempty"`
}

// End names a run that is to end.
type End struct {
	Run    int    `json:"run"`
	Reason string `json:"reason"`
}

// Phase is what a guard is doing.
type Phase string

// The phases of a guard.
const (
	Waiting  Phase = "waiting" // for a lease
	Starting Phase = "starting"
	Running  Phase = "running"
	Ending   Phase = "ending"
	Exited   Phase = "exited"   // and backing off
	Failed   Phase = "failed"   // to start, and backing off
	Finished Phase = "finished" // with Once, and waiting to be stopped
	Done     Phase = "done"     // stopped, with nothing left behind
)

// Report is a guard's state. It is sent on each connection and each change.
type Report struct {
	Protocol int    `json:"protocol"`
	Guard    int    `json:"guard"` // its own process ID
	Phase    Phase  `json:"phase"`
	Reason   string `json:"reason,omitempty"`
	Warning  string `json:"warning,omitempty"`
	Run      int    `json:"run,omitempty"` // counts the starts
	PID      int    `json:"pid,omitempty"`
	// Fence and Ports are those of the latest try at a start.
	Fence uint64            `json:"fence,omitempty"`
	Ports map[string]uint16 `json:"ports,omitempty"`
	// Image is what a container runs, or would.
	Image *config.Image `json:"image,omitempty"`
	// Taken is the port that made it fail.
	Taken    uint16 `json:"taken,omitempty"`
	ReadyRun int    `json:"ready_run,omitempty"`
	Stop     bool   `json:"stop,omitempty"`
	// Status is that with which the latest run has exited, if it has one.
	Status  *int     `json:"status,omitempty"`
	Outcome *Outcome `json:"outcome,omitempty"` // once Finished
	// Created says that the engine has been asked for a container, which may then have started unseen.
	Created bool `json:"created,omitempty"`
}

// Ready reports whether the current run passes its check, as far as the guard was told.
func (r Report) Ready() bool { return r.Phase == Running && r.ReadyRun == r.Run }
