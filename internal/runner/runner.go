// Package runner runs this node's replicas, as processes or containers. Each
// has a guard, a process of its own that outlives the keeper.
package runner

import (
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"time"

	"drover/internal/config"
)

// LeaseMargin is how long before the end of its lease a replica is told to stop.
const LeaseMargin = 2 * time.Second

// Options are what a Runner needs from its node.
type Options struct {
	Log     *slog.Logger
	DataDir string
	Base    string // the folder at which the config's relative paths start
	Node    string
	Address func() netip.Addr // the node's own; invalid while unknown
	NoExec  bool
	Changed func() // Replicas has changed; must not block
	Event   func(kind, subject, message string)
}

// Runner keeps the wanted replicas running.
type Runner struct{}

// New adopts the replicas that an earlier keeper left running, so Replicas is
// true from the start. Nothing is started or stopped before the first Set.
func New(opts Options) (*Runner, error) { return nil, errors.ErrUnsupported }

// Run works until ctx ends, and leaves the replicas running.
func (r *Runner) Run(ctx context.Context) error { return nil }

// Set says which replicas should run. It is cheap and does not block. One
// that is left out drains (a second for the balancers to hear of it, then until
// its balanced ports have no connection, at most DrainTimeout) and stops: so
// take it off the cluster's ready list no later than this call.
func (r *Runner) Set(wanted []Wanted) {}

// Remembered returns what was wanted when the last keeper ended, for a start
// without a quorum.
func (r *Runner) Remembered() []Wanted { return nil }

// Replicas lists what is wanted or has not yet ended, ordered by Key.
func (r *Runner) Replicas() []Replica { return nil }

// Capacity is the node's cores and memory, within the keeper's own cgroup.
func (r *Runner) Capacity() config.Resources { return config.Resources{} }

// Unable says, by service name, why this node cannot run a service: --no-exec,
// or a missing program, user or engine. It may take two seconds.
func (r *Runner) Unable(ctx context.Context, services []config.Service) map[string]string { return nil }
