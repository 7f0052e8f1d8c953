// Package jobs connects the jobs' records, the decisions about them and the runner, on one node.
package jobs

import (
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"drover/internal/config"
	"drover/internal/jobs"
	"drover/internal/keeper/control"
	"drover/internal/notice"
	"drover/internal/runner"
	"drover/internal/runner/guard"
	"drover/internal/wakeup"
)

const (
	tick        = 200 * time.Millisecond
	callTimeout = 5 * time.Second
)

// records are named by their job.
const records = control.Table[jobs.Record]("jobs/")

// Member is a node of the cluster.
type Member struct {
	Name   string
	Labels config.Labels
	Up     bool
}

// Cluster is the nodes as this one knows them.
type Cluster struct {
	Self    Member
	Drained bool     // this node is, or is stopping
	Others  []Member // by name
}

// Options configure Jobs.
type Options struct {
	Log     *slog.Logger
	Control *control.Control
	Runner  runner.Options // all but Jobs, Changed and Event
	Cluster func(context.Context) (Cluster, error)
	// Clock asks another node for the time.
	Clock func(ctx context.Context, node string) (time.Time, error)
	Event notice.Recorder
}

// Jobs is one node's part in running the cluster's jobs.
type Jobs struct {
	opts             Options
	keeper           string
	runner           *runner.Runner
	records          control.Reader[jobs.Record]
	clock            clock
	tending, probing chan struct{}

	mu      sync.Mutex
	ability ability
}

// New adopts the attempts that an earlier keeper left running.
func New(opts Options) (j *Jobs, err error) {
	j = &Jobs{opts: opts, keeper: rand.Text()[:12], tending: make(chan struct{}, 1), probing: make(chan struct{}, 1)}
	j.records.Table = records
	opts.Runner.Jobs, opts.Runner.Changed = true, j.Changed
	opts.Runner.Event = func(notice.Kind, string, string) {} // those are about replicas
	if j.runner, err = runner.New(opts.Runner, opts.Control.Standing().Config); err != nil {
		return nil, fmt.Errorf("adopting the runs of this node's jobs: %w", err)
	}
	return j, nil
}

// Run works until ctx ends, and leaves the attempts running.
func (j *Jobs) Run(ctx context.Context) error {
	var loops sync.WaitGroup
	defer loops.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	loops.Go(func() { newTender(j).run(ctx) })
	loops.Go(func() { j.readClocks(ctx) })
	loops.Go(func() {
		for j.probe(ctx); wakeup.Wait(ctx, j.probing, probeEvery); {
			j.probe(ctx)
		}
	})
	return j.runner.Run(ctx)
}

// Changed must follow a change of the config or the records. It does not block.
func (j *Jobs) Changed() { wakeup.Raise(j.tending) }

func uptime() time.Duration { return time.Duration(guard.Now()) }
