// Package services connects the scheduler, the store and the runner on one
// node: it gives the runner this node's part of the schedule, reports back, and
// tells the worker where all replicas are.
package services

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"drover/internal/api"
	"drover/internal/config"
	"drover/internal/keeper/control"
	"drover/internal/notice"
	"drover/internal/runner"
	"drover/internal/scheduler"
	"drover/internal/wakeup"
)

const (
	tick, idleTick = 500 * time.Millisecond, 5 * time.Second
	callTimeout    = 5 * time.Second
	// Every node works through every other's reports, so the larger a cluster is, the
	// more changes its nodes take at a time.
	restPerPair = 500 * time.Microsecond
)

// Options configure Services.
type Options struct {
	Log     *slog.Logger
	Self    string // this node's ID
	Control *control.Control
	Runner  runner.Options // all but Changed
	Drained bool
	// Members lists all nodes by name.
	Members func(context.Context) ([]scheduler.Member, error)
	// Located is given the cluster's replicas before any of them is stopped.
	Located func([]api.Location)
	// FetchWorkload asks the other nodes for a version, and returns nil if none has it.
	FetchWorkload func(context.Context, Version) *config.Workload
	Event         notice.Recorder
}

// Services is one node's part in running the cluster's services.
type Services struct {
	opts      Options
	runner    *runner.Runner
	scheduler *scheduler.Scheduler
	shelf     *shelf
	numbers   numbers
	drained   atomic.Bool
	store     *store
	forced    atomic.Bool // the drain, which a restart makes a plain one
	reports   control.Reader[scheduler.Report]
	// Each of these loops may wait for something that must not hold up the others.
	following, reporting, leading, renewing, probing chan struct{}

	mu       sync.Mutex
	busy     bool          // the cluster has services
	waits    bool          // following has a deadline to keep
	rest     time.Duration // after each step
	inForce  scheduler.Schedule
	wanted   []runner.Wanted
	leases   map[scheduler.Key]grant
	ability  ability
	survey   *runner.Survey
	withheld []runner.Replica // assigned, and kept from running without their data
}

// New adopts the replicas that an earlier keeper left running.
func New(opts Options) (s *Services, err error) {
	s = &Services{opts: opts, store: newStore(opts.Control)}
	s.scheduler = scheduler.New(s.store, opts.Event)
	for _, c := range []*chan struct{}{&s.following, &s.reporting, &s.leading, &s.renewing, &s.probing} {
		*c = make(chan struct{}, 1)
	}
	s.drained.Store(opts.Drained)
	s.reports.Table = reports
	opts.Runner.Changed = s.Changed
	if s.runner, err = runner.New(opts.Runner, opts.Control.Standing().Config); err != nil {
		return nil, fmt.Errorf("adopting this node's replicas: %w", err)
	}
	s.shelf = openShelf(opts.Runner.DataDir)
	for _, w := range s.runner.Remembered() {
		if w.Workload != nil {
			s.shelf.put(w.Service, w.Workload)
		}
	}
	s.surveyData()
	return s, nil
}

// Run works until ctx ends, and leaves the replicas running.
func (s *Services) Run(ctx context.Context) error {
	var loops sync.WaitGroup
	defer loops.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	f := &follower{Services: s, began: time.Now()}
	loops.Go(func() { s.repeat(ctx, s.following, idleTick, f.follow) })
	loops.Go(func() { s.repeat(ctx, nil, tick, (&lookout{Services: s}).look) })
	loops.Go(func() { s.repeat(ctx, s.reporting, surveyEvery, s.report) })
	loops.Go(func() { s.repeat(ctx, s.leading, idleTick, s.lead) })
	loops.Go(func() { s.repeat(ctx, s.renewing, renewEvery, s.renew) })
	loops.Go(func() { s.repeat(ctx, s.probing, probeEvery, s.probe) })
	loops.Go(func() { s.repeat(ctx, nil, pruneEvery, s.prune) })
	return s.runner.Run(ctx)
}

// Changed must follow a change of the config or the records. It does not block.
func (s *Services) Changed() { wakeup.Raise(s.following) }

// SetDrained says whether replicas are to leave this node, and whether even those that cannot be spared.
func (s *Services) SetDrained(drained, forced bool) {
	s.forced.Store(drained && forced)
	s.drained.Store(drained)
	wakeup.Raise(s.following)
}

// repeat runs a step at every signal and interval, and a failed one again after a tick.
func (s *Services) repeat(ctx context.Context, woken chan struct{}, every time.Duration, step func(context.Context) error) {
	for ctx.Err() == nil {
		attempt, cancel := context.WithTimeout(ctx, callTimeout)
		wait := every
		if err := step(attempt); err != nil {
			s.opts.Log.Debug("scheduling will try again", "error", err)
			wait = tick
		}
		cancel()
		s.mu.Lock()
		rest := s.rest
		if !s.busy {
			wait = max(every, idleTick)
		}
		s.mu.Unlock()
		rest = min(rest, wait)
		time.Sleep(rest)
		wakeup.Wait(ctx, woken, wait-rest)
	}
}

// view returns the cluster as this node's copy of the records has it.
func (s *Services) view(ctx context.Context) (scheduler.View, *config.Config, error) {
	v, cfg, err := s.setting(ctx)
	v.Schedule, v.Reports = s.store.local(), s.reports.All(s.opts.Control)
	return v, cfg, err
}

// setting is view without the records.
func (s *Services) setting(ctx context.Context) (scheduler.View, *config.Config, error) {
	members, err := s.opts.Members(ctx)
	standing := s.opts.Control.Standing()
	for i, m := range members {
		members[i].OffStore = !slices.Contains(standing.InTouch, m.ID)
	}
	return scheduler.View{
		Self: s.opts.Self, Quorum: standing.Quorum, Era: standing.Era, Restored: standing.Restored,
		Services: standing.Config.Services, Config: standing.Digest, Members: members, Expected: standing.Config.Nodes.Count,
	}, standing.Config, err
}

func (s *Services) lead(ctx context.Context) error {
	v, _, err := s.view(ctx)
	if err != nil {
		return err
	}
	migrated := s.store.migrate(ctx, v)
	return errors.Join(migrated, s.scheduler.Step(ctx, v))
}
