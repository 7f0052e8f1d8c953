// Package floating is the keeper's one loop around the election. It feeds the
// engine with heartbeats and this node's fitness, and turns its decisions into a
// plan for the kernel, a duty for the announcers, and notifications.
//
// Nothing on the loop's goroutine waits for a disk, a child or netlink.
package floating

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"drover/internal/address"
	"drover/internal/config"
	"drover/internal/election"
	"drover/internal/heartbeat"
	"drover/internal/keeper/workers"
	"drover/internal/mesh"
	"drover/internal/netfilter"
	"drover/internal/notice"
)

// Options are what a Loop needs.
type Options struct {
	Log     *slog.Logger
	Config  *config.Config
	Keys    [][]byte // the first signs heartbeats, and all are accepted
	Mesh    *mesh.Mesh
	Workers *workers.Supervisor
	Inbox   *Inbox
	Event   notice.Recorder
	NoExec  bool
	Drained bool
	From    *Handoff // nil on a fresh start
}

// Loop runs the election of all floating addresses on this node.
type Loop struct {
	opts       Options
	self       election.NodeID
	calls      chan func(now time.Time)
	ended      chan struct{}
	background sync.WaitGroup // checks, commands and announcers

	// The rest belongs to Run.
	ctx     context.Context // of the background work
	cfg     *config.Config
	engine  *election.Engine
	link    *transport
	kernel  *address.Manager
	entries []*entry // in the config's order
	report  address.Report
	plan    address.Plan
	waiters []func(now time.Time) (done bool)
	started time.Time
	stale   bool // something that fitness depends on may have changed
	drained bool
	leaving bool

	reconfigured bool // since the kernel got the plan
}

// New opens the heartbeat port. It changes nothing on the host.
func New(opts Options) (*Loop, error) {
	self := opts.Mesh.Self()
	l := &Loop{
		opts: opts, self: election.NodeID(self.ID), drained: opts.Drained,
		calls: make(chan func(time.Time), 64), ended: make(chan struct{}),
	}
	var err error
	codec := heartbeat.NewCodec(opts.Keys[0], heartbeat.Identity{ID: l.self, Name: self.Name})
	codec.SetKeys(opts.Keys...)
	if l.link, err = newTransport(opts, codec); err != nil {
		return nil, err
	}
	table := netfilter.New(netfilter.Name(opts.Config.Ports), cmp.Or(opts.From, &Handoff{Table: -1}).Table)
	l.kernel, err = address.New(address.Options{Log: opts.Log, Table: table, Event: opts.Event, Changed: opts.Inbox.Poke, Cut: opts.Workers.Cut})
	if err != nil {
		l.link.close()
		return nil, err
	}
	return l, nil
}

// Run works until ctx ends, and then removes all that it added to the host. Call
// Leave first to hand the addresses over.
func (l *Loop) Run(ctx context.Context) error {
	defer close(l.ended)
	var stopBackground context.CancelFunc
	l.ctx, stopBackground = context.WithCancel(context.WithoutCancel(ctx))
	l.started = time.Now()
	l.engine = election.New(l.started, l.self, election.Settings{})
	l.configure(l.opts.Config)
	if l.opts.From != nil {
		l.resume(l.started, l.opts.From)
	}
	l.kernel.Start()

	inbox := l.opts.Inbox
	defer context.AfterFunc(ctx, inbox.sleeper.Wake)()
	for ctx.Err() == nil {
		l.receiveAll()
		for range len(l.calls) {
			(<-l.calls)(time.Now())
		}
		l.stale = inbox.poked.Swap(false) || l.stale
		inbox.sleeper.Sleep(l.pace(l.step()))
	}

	// Peers take over at once, so the addresses go first.
	err := l.kernel.Close()
	l.engine.Leave()
	l.link.sendAll(l.engine.Step(time.Now()).Sends)
	l.link.close()
	for _, e := range l.entries {
		e.retire()
	}
	stopBackground()
	l.background.Wait()
	return err
}

// step does what is due and returns when to call it again.
func (l *Loop) step() time.Time {
	now := time.Now()
	stale := l.stale
	l.stale = false
	if stale {
		l.meetMembers()
		l.assess(now)
	}
	out := l.engine.Step(now)
	l.link.sendAll(out.Sends)
	for _, change := range out.Changes {
		l.record(change)
	}
	if out.Reviewed || stale {
		l.watchPeers(now)
		l.act(now)
	}
	l.kernel.Vouch(now)
	l.opts.Workers.Glance(now)
	l.waiters = slices.DeleteFunc(l.waiters, func(done func(time.Time) bool) bool { return done(now) })
	if l.stale {
		return now
	}
	if hello := l.link.greet(now, l.started); hello.Before(out.Wake) {
		return hello
	}
	return out.Wake
}

var errStopped = errors.New("the node is stopping")

// do runs fn on the loop and waits for it.
func (l *Loop) do(ctx context.Context, fn func(now time.Time)) error {
	return l.read(ctx, func(now time.Time) { fn(now); l.stale = true })
}

// read is do for a function that changes nothing.
func (l *Loop) read(ctx context.Context, fn func(now time.Time)) error {
	done := make(chan struct{})
	select {
	case l.calls <- func(now time.Time) { fn(now); close(done) }:
		l.opts.Inbox.sleeper.Wake()
	case <-l.ended:
		return errStopped
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	select {
	case <-done:
		return nil
	case <-l.ended:
		return errStopped
	}
}

// post runs fn on the loop, for background work that ends with ctx.
func (l *Loop) post(ctx context.Context, fn func()) {
	select {
	case l.calls <- func(time.Time) {
		if ctx.Err() == nil {
			fn()
			l.stale = true
		}
	}:
		l.opts.Inbox.sleeper.Wake()
	case <-ctx.Done():
	}
}

// await runs done on the loop after each step, until it is true or ctx ends. It
// is not run any more once await has returned.
func (l *Loop) await(ctx context.Context, done func(now time.Time) bool) error {
	result := make(chan error, 1)
	err := l.do(ctx, func(time.Time) {
		l.waiters = append(l.waiters, func(now time.Time) bool {
			switch {
			case ctx.Err() != nil:
				result <- context.Cause(ctx)
			case done(now):
				result <- nil
			default:
				return false
			}
			return true
		})
	})
	if err != nil {
		return err
	}
	select {
	case err := <-result:
		return err
	case <-l.ended:
		return errStopped
	}
}
