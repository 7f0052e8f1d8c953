// Package workers is the keeper's side of the worker: the listening sockets, supervision
// and the self-check.
package workers

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"drover/internal/balancer/kernel"
	"drover/internal/child"
	"drover/internal/config"
	"drover/internal/health"
	"drover/internal/kube/lb"
	"drover/internal/netfilter"
	"drover/internal/notice"
	"drover/internal/wakeup"
	"drover/internal/worker/protocol"
)

// Options are what a Supervisor needs.
type Options struct {
	Log *slog.Logger
	// Start is for workers, and StartPrivileged for the process that has the rights which they lack.
	Start, StartPrivileged Starter
	NoExec                 bool // no check may run a command
	Event                  notice.Recorder
	Changed                func() // Health may have changed; must not block
	// CopyKeys authenticate the kernel path's copies of flows, the one in use first.
	CopyKeys func() [][]byte
	// Exemptions keeps other programs' NAT from the self-check. Without it, NAT is not looked at.
	Exemptions *netfilter.Table
}

// Supervisor owns the listening sockets and keeps one worker serving them.
type Supervisor struct {
	opts      Options
	selfCheck health.SelfCheck
	private   Socket
	wake      chan struct{}
	hurry     chan struct{} // asks for a self-check now
	nat       natWatch
	firewall  firewallWatch
	kernelKeeper
	privilegedKeeper

	// work is held across every change of workers, sockets or their settings.
	work      sync.Mutex
	synced    bool     // the current worker has the config and the sockets
	excerpted string   // the digest of the bundle that the setup is from
	spare     []Socket // no longer wanted, but it may still accept on them
	lookup    lookup

	mu      sync.Mutex // guards the rest, and is never held for long
	cfg     *config.Config
	written []config.Listen // its listeners
	uses    map[string]use  // by floating address
	setup   protocol.Setup
	grants  grants
	current *process
	retired []*process // of earlier binaries, with connections left
	sockets []Socket
	unbound map[config.Listen]error
	reach   map[string]protocol.Reach
	held    []netip.Addr // sorted
	verdict verdict
	glanced time.Time
	queues  []unix.PollFd // scratch space of Glance

	listens  []config.Listen // what is wanted, bound or not
	follows  bool            // they depend on the host's addresses
	warnings notice.Warnings // the current worker's own

	lookupFailure error
}

// NewSupervisor returns a supervisor that continues from a handoff, or starts
// afresh if that is nil.
func NewSupervisor(opts Options, ports config.Ports, from *Handoff) (*Supervisor, error) {
	s := &Supervisor{opts: opts, wake: make(chan struct{}, 1), hurry: make(chan struct{}, 1), reach: map[string]protocol.Reach{}}
	s.reorder, s.setup.Inputs, s.binary = make(chan struct{}, 1), protocol.Inputs{}, child.Self
	s.nat.hurry = make(chan struct{}, 1)
	var err error
	if from != nil && from.Locker != nil {
		s.locker = *from.Locker
	} else if s.locker, err = kernel.NewLocker(); err != nil {
		return nil, fmt.Errorf("making the kernel path's locker: %w", err)
	}
	if from != nil {
		return s, s.inherit(from)
	}
	s.selfCheck = health.SelfCheck{Port: ports.SelfCheck(), Token: []byte(rand.Text())}
	fd, at, err := bind(config.Endpoint{Protocol: config.TCP, Addr: netip.MustParseAddrPort("127.0.0.1:0")}, false)
	if err != nil {
		return nil, fmt.Errorf("cannot listen on 127.0.0.1: %w", err)
	}
	s.private = Socket{Listen: config.Listen{Endpoint: config.Endpoint{Protocol: config.TCP, Addr: at}}, FD: fd}
	return s, nil
}

// Configure makes the worker run cfg, which is the bundle extended by Kubernetes. If the
// worker cannot be told now, the error says so and Run keeps trying.
func (s *Supervisor) Configure(ctx context.Context, cfg *config.Config, bundle config.Bundle, base string, kubernetes lb.Snapshot) error {
	s.work.Lock()
	defer s.work.Unlock()
	excerpt, digest := s.setup.Excerpt, bundle.Digest()
	if digest != s.excerpted || excerpt.Bare != bundle.Bare {
		fresh, err := cfg.Excerpt(bundle, base)
		if err != nil {
			return err
		}
		excerpt, s.excerpted = &fresh, digest
	}
	s.mu.Lock()
	s.cfg, s.grants = cfg, grant(cfg, s.opts.NoExec, s.grants)
	s.setup.Excerpt, s.setup.Base, s.setup.NoExec = excerpt, base, s.opts.NoExec
	s.setup.Kubernetes, s.written, s.uses = kubernetes, cfg.Listens(), map[string]use{}
	s.mu.Unlock()
	s.synced = false
	defer wakeup.Raise(s.reorder)
	defer wakeup.Raise(s.wake) // for what must be tried again
	return s.reconcile(ctx)
}

// Run restarts the worker whenever it ends, and checks it, until ctx ends.
// Configure must have been called.
func (s *Supervisor) Run(ctx context.Context) {
	defer s.endExemptions()
	var checker sync.WaitGroup
	defer checker.Wait()
	checker.Go(func() { s.check(ctx) })
	checker.Go(func() { s.watchNAT(ctx) })
	checker.Go(func() { s.directKernel(ctx) })
	var pause time.Duration
	for last := time.Now(); ; {
		s.work.Lock()
		err := s.reconcile(ctx)
		s.work.Unlock()
		err = errors.Join(err, s.renew(ctx))
		if err != nil && ctx.Err() == nil {
			s.opts.Log.Error("the worker is not running as it should", "error", err)
		}
		s.mu.Lock()
		current, settled := s.current, err == nil && len(s.unbound) == 0 && !s.follows
		s.mu.Unlock()
		var (
			ended <-chan struct{}
			retry <-chan time.Time
		)
		if current != nil {
			ended = current.done
		}
		if !settled {
			retry = time.After(time.Second)
		}
		select {
		case <-ctx.Done():
			return
		case <-s.wake:
		case <-retry:
		case <-ended:
			// The first restart is immediate; a crash loop slows down.
			if time.Since(last) > 10*time.Second {
				pause = 0
			}
			time.Sleep(pause)
			last, pause = time.Now(), min(2*pause+50*time.Millisecond, 2*time.Second)
		}
	}
}

// reconcile does whatever is missing. The caller holds s.work.
func (s *Supervisor) reconcile(ctx context.Context) error {
	s.openSockets()
	s.mu.Lock()
	p := s.current
	s.mu.Unlock()
	fresh := p == nil || p.ended()
	if fresh {
		if p != nil {
			s.opts.Event(notice.WorkerEnded, "", fmt.Sprintf("the worker ended (%s); starting another", p.exit))
		}
		var err error
		p, err = s.start(child.Self)
		s.mu.Lock()
		s.current = p
		s.mu.Unlock()
		if err != nil {
			return fmt.Errorf("starting the worker: %w", err)
		}
		s.synced = false
	}
	if !s.synced {
		if err := s.configure(ctx, p, true); err != nil {
			if fresh {
				p.kill()
			}
			return err
		}
		if fresh {
			go s.follow(p)
		}
		s.synced = true
		if s.closeSpare() {
			return s.reconcile(ctx) // a socket that was in the way may be gone
		}
	}
	return s.tellInputs(ctx)
}

// configure gives a worker the config and, if it is to serve, the sockets.
func (s *Supervisor) configure(ctx context.Context, p *process, serve bool) error {
	ctx, cancel := p.whileBusy(ctx)
	defer cancel()
	s.mu.Lock()
	su, sockets := s.setup, []Socket{s.private}
	if serve {
		sockets = append(sockets, s.sockets...)
	}
	s.mu.Unlock()
	su.SelfCheck, su.Private = s.selfCheck, s.private.Listen.Addr
	for _, socket := range sockets {
		if err := p.line.Send(ctx, protocol.Header{Op: protocol.Socket, Endpoint: socket.Listen.Endpoint}, socket.FD); err != nil {
			return p.explain(ctx, err)
		}
	}
	_, err := protocol.Configure.Ask(ctx, p.line, su)
	p.told = nil
	if err == nil {
		p.told = su.Inputs
	}
	return p.explain(ctx, err)
}

// follow takes in a worker's news for as long as it is the current one.
func (s *Supervisor) follow(p *process) {
	for !p.ended() {
		stream, err := p.line.Open(context.Background(), protocol.Watch)
		for decoder := json.NewDecoder(stream); err == nil; {
			var n protocol.News
			if err = decoder.Decode(&n); err != nil {
				stream.Close()
			} else if !s.hear(p, n) {
				stream.Close()
				return
			}
		}
		time.Sleep(100 * time.Millisecond)
	}
}

func (s *Supervisor) hear(p *process, n protocol.News) (current bool) {
	s.mu.Lock()
	current = s.current == p
	if current && n.Event == nil {
		for name, reach := range n.Reach {
			if old, ok := s.reach[name]; ok && !reach.Checked {
				n.Reach[name] = old // a new worker knows less than the last one did
			}
		}
		s.reach, s.warnings, s.setup.Vetoes = n.Reach, n.Warnings, n.Vetoes
		if n.Stale {
			p.stale = true
			wakeup.Raise(s.wake)
		}
		if n.Scanned != nil { // a new worker asks these hosts first, and has found none until then
			s.setup.Scanned = n.Scanned
		}
	}
	s.mu.Unlock()
	if current && n.Event != nil {
		s.opts.Event(n.Event.Kind, n.Event.Subject, n.Event.Message)
	}
	s.opts.Changed()
	return current
}

// workers lists the living workers, the current one first.
func (s *Supervisor) workers() []*process {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.retired = slices.DeleteFunc(s.retired, (*process).ended)
	if s.current == nil || s.current.ended() {
		return slices.Clone(s.retired)
	}
	return append([]*process{s.current}, s.retired...)
}

// Stop ends the workers, after a moment for requests under way. Run must have
// returned.
func (s *Supervisor) Stop() {
	const grace = 500 * time.Millisecond
	s.work.Lock()
	defer s.work.Unlock()
	ctx, cancel := context.WithTimeout(context.Background(), 2*grace)
	defer cancel()
	s.spare = append(s.spare, append(s.sockets, s.private)...)
	s.closeSpare()
	wakeup.All(s.workers(), func(_ int, p *process) {
		_, _ = call(ctx, p, protocol.Retire, protocol.Retirement{GraceMillis: grace.Milliseconds()}) // it is killed otherwise
		select {
		case <-p.done:
		case <-ctx.Done():
			p.kill()
		}
	})
	s.withoutPrivileged(func() { s.stopped = true })
}
