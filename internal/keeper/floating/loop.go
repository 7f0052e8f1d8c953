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
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"drover/internal/address"
	"drover/internal/config"
	"drover/internal/election"
	"drover/internal/lease"
	"drover/internal/lease/majority"
	"drover/internal/netfilter"
	"drover/internal/notice"
)

// Options are what a Loop needs.
type Options struct {
	Log     *slog.Logger
	Config  *config.Config
	Keys    [][]byte // the first signs heartbeats, and all are accepted
	Mesh    Mesh
	Workers Workers
	Inbox   *Inbox
	Event   notice.Recorder
	Clock   func() lease.Instant
	Ledger  majority.Ledger
	NoExec  bool
	Drained bool
	From    *Handoff // nil on a fresh start
}

// Loop runs the election of all floating addresses on this node.
type Loop struct {
	opts       Options
	self       election.NodeID
	calls      chan waiter
	ended      chan struct{}
	background sync.WaitGroup // checks, commands and announcers

	// The rest belongs to Run.
	ctx     context.Context // of the background work
	cfg     *config.Config
	engine  *election.Engine
	leases  *majority.Node
	link    *transport
	kernel  kernel
	entries []*entry // in the config's order
	report  address.Report
	plan    address.Plan
	waiters []waiter
	started time.Time
	stale   bool // something that fitness depends on may have changed
	drained bool
	leaving bool

	reconfigured bool   // since the kernel got the plan
	shortfall    string // why this node could get no lease
}

// New opens the heartbeat port. It changes nothing on the host.
func New(opts Options) (*Loop, error) {
	socket, err := openSocket(opts.Config.Ports.Heartbeat(), opts.Inbox.sleeper)
	if err != nil {
		return nil, fmt.Errorf("opening the heartbeat port (is another drover running? `port` moves drover's ports): %w", err)
	}
	table := netfilter.New(netfilter.Name(opts.Config.Ports), cmp.Or(opts.From, &Handoff{Table: -1}).Table)
	manager, err := address.New(address.Options{
		Log: opts.Log, Table: table, Event: opts.Event, Changed: opts.Inbox.Poke, Cut: opts.Workers.Cut, Clock: opts.Clock,
	})
	if err != nil {
		socket.close()
		return nil, err
	}
	return newLoop(opts, socket, manager), nil
}

func newLoop(opts Options, p port, k kernel) *Loop {
	return &Loop{
		opts: opts, self: election.NodeID(opts.Mesh.Self().ID), drained: opts.Drained,
		link: newTransport(opts, p), kernel: k,
		calls: make(chan waiter, 64), ended: make(chan struct{}),
	}
}

// Run works until ctx ends, and then removes all that it added to the host. Call
// Leave first to hand the addresses over.
func (l *Loop) Run(ctx context.Context) error {
	var stopBackground context.CancelFunc
	l.ctx, stopBackground = context.WithCancel(context.WithoutCancel(ctx))
	l.started = time.Now()
	l.engine = election.New(l.started, l.self, election.Settings{})
	l.leases = firstLeases(l.opts, l.self)
	l.shortfall = l.findShortfall()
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
			l.waiters = append(l.waiters, <-l.calls)
		}
		l.stale = inbox.poked.Swap(false) || l.stale
		inbox.sleeper.Sleep(l.pace(l.step()))
	}

	close(l.ended)
	// Peers take over at once, so the addresses go first.
	err := l.kernel.Close()
	l.engine.Leave()
	l.link.sendAll(l.engine.Step(time.Now()).Sends)
	l.link.close()
	for _, e := range l.entries {
		l.retire(e)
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
	if now.Sub(l.started) >= checksWithin {
		l.engine.Checked()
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
	wake := l.renewLeases(now, out.Wake)
	l.kernel.Vouch(now)
	l.opts.Workers.Glance(now)
	l.waiters = slices.DeleteFunc(l.waiters, func(done waiter) bool { return done(now) })
	if l.stale {
		return now
	}
	if hello := l.link.greet(now, l.started); hello.Before(wake) {
		return hello
	}
	return wake
}

var errStopped = errors.New("the node is stopping")

// waiter is run on the loop after each step, until it is done.
type waiter func(now time.Time) (done bool)

// await is the one way onto the loop. It gives up when ctx ends, and done is not run
// any more once it has returned. A waiter that changes something sets l.stale.
func (l *Loop) await(ctx context.Context, done waiter) error {
	result := make(chan error, 1)
	call := func(now time.Time) bool {
		err := context.Cause(ctx)
		if err == nil && !done(now) {
			return false
		}
		result <- err
		return true
	}
	select {
	case l.calls <- call:
		l.opts.Inbox.sleeper.Wake()
	case <-l.ended:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	select {
	case err := <-result:
		return err
	case <-l.ended:
		return errStopped
	}
}

// do makes a change on the loop.
func (l *Loop) do(ctx context.Context, change func()) error {
	return l.await(ctx, func(time.Time) bool {
		change()
		l.stale = true
		return true
	})
}
