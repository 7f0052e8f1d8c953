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
	"os/exec"
	"reflect"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"drover/internal/api"
	"drover/internal/balancer"
	"drover/internal/child"
	"drover/internal/config"
	"drover/internal/health"
	"drover/internal/wakeup"
	"drover/internal/worker/protocol"
)

// Options are what a Supervisor needs.
type Options struct {
	Log    *slog.Logger
	Args   []string // flags for each worker
	NoExec bool     // no check may run a command
	// Spawn starts a child from a thread that lives as long as the keeper, since
	// the kernel kills the child when that thread ends.
	Spawn   func(*exec.Cmd) error
	Event   func(kind, subject, message string)
	Changed func() // Health may have changed; must not block
	// CopyKeys authenticate the kernel path's copies of flows, the one in use first.
	CopyKeys func() [][]byte
}

// Supervisor owns the listening sockets and keeps one worker serving them.
type Supervisor struct {
	opts      Options
	selfCheck health.SelfCheck
	private   Socket
	wake      chan struct{}
	hurry     chan struct{} // asks for a self-check now
	kernelKeeper

	// work is held across every change of workers, sockets or their settings.
	work   sync.Mutex
	synced bool            // the current worker has the config and the sockets
	told   []balancer.Node // what it knows of the nodes
	spare  []Socket        // no longer wanted, but it may still accept on them

	toldReplicas []api.Location // guarded by work

	mu      sync.Mutex // guards the rest, and is never held for long
	cfg     *config.Config
	written []config.Listen // its listeners
	uses    map[string]use  // by floating address
	setup   protocol.Setup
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
	warnings []api.Warning   // the current worker's own
}

// NewSupervisor returns a supervisor that continues from a handoff, or starts
// afresh if that is nil.
func NewSupervisor(opts Options, ports config.Ports, from *Handoff) (*Supervisor, error) {
	s := &Supervisor{opts: opts, wake: make(chan struct{}, 1), hurry: make(chan struct{}, 1), reach: map[string]protocol.Reach{}}
	s.reorder = make(chan struct{}, 1)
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

// Configure makes the worker run a config. If the worker cannot be told now, the
// error says so and Run keeps trying.
func (s *Supervisor) Configure(ctx context.Context, cfg *config.Config, bundle config.Bundle, base string) error {
	s.work.Lock()
	defer s.work.Unlock()
	s.mu.Lock()
	s.cfg, s.setup.Bundle, s.setup.Base, s.setup.NoExec = cfg, bundle, base, s.opts.NoExec
	s.written, s.uses = cfg.Listens(), map[string]use{}
	s.mu.Unlock()
	s.synced = false
	defer wakeup.Raise(s.reorder)
	return s.reconcile(ctx)
}

// SetNodes names the cluster's nodes, as possible backends.
func (s *Supervisor) SetNodes(nodes []balancer.Node) {
	s.mu.Lock()
	s.setup.Nodes = nodes
	s.mu.Unlock()
	wakeup.Raise(s.wake)
}

// Run restarts the worker whenever it ends, and checks it, until ctx ends.
// Configure must have been called.
func (s *Supervisor) Run(ctx context.Context) {
	var checker sync.WaitGroup
	defer checker.Wait()
	checker.Go(func() { s.check(ctx) })
	checker.Go(func() { s.directKernel(ctx) })
	var pause time.Duration
	for last := time.Now(); ; {
		s.work.Lock()
		err := s.reconcile(ctx)
		s.work.Unlock()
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
	p, nodes := s.current, s.setup.Nodes
	s.mu.Unlock()
	fresh := p == nil || p.ended()
	if fresh {
		if p != nil {
			s.opts.Event("worker-ended", "", fmt.Sprintf("the worker ended (%s); starting another", p.exit))
		}
		var err error
		p, err = startProcess(child.Self, s.opts)
		s.mu.Lock()
		s.current = p
		s.mu.Unlock()
		if err != nil {
			return fmt.Errorf("starting the worker: %w", err)
		}
		s.synced = false
	}
	if !s.synced {
		if _, err := s.configure(ctx, p, true); err != nil {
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
	} else if !reflect.DeepEqual(nodes, s.told) {
		if _, err := call(ctx, p, protocol.Nodes, nodes); err != nil {
			return err
		}
		s.told = nodes
	}
	return s.tellReplicas(ctx, p)
}

// configure gives a worker the config and, if it is to serve, the sockets.
func (s *Supervisor) configure(ctx context.Context, p *process, serve bool) (protocol.Greeting, error) {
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
		if err := p.send(ctx, protocol.Header{Op: protocol.Socket, Endpoint: socket.Listen.Endpoint}, socket.FD); err != nil {
			return protocol.Greeting{}, p.explain(ctx, err)
		}
	}
	s.told = su.Nodes
	s.toldReplicas = su.Replicas
	return exchange(ctx, p, protocol.Configure, su)
}

// follow takes in a worker's news for as long as it is the current one.
func (s *Supervisor) follow(p *process) {
	for !p.ended() {
		stream, err := p.open(context.Background(), protocol.Watch)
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
	}
	s.mu.Unlock()
	if current && n.Event != nil {
		s.opts.Event(n.Event.Kind, n.Event.Subject, n.Event.Message)
		if n.Event.Kind == balancer.EventFound {
			s.noteScanned(context.Background(), p)
		}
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

// Status describes the balancers. Connections include those of retired workers.
func (s *Supervisor) Status(ctx context.Context) ([]balancer.Status, error) {
	name := func(b balancer.Status) string { return b.Name }
	return askAll(ctx, s, protocol.Status, name, func(b *balancer.Status, old balancer.Status) { b.Connections += old.Connections })
}

// askAll returns the current worker's list, with each retired one's items added to those of the same name.
func askAll[T any](ctx context.Context, s *Supervisor, op protocol.Op[protocol.Nothing, []T], name func(T) string, add func(*T, T)) ([]T, error) {
	workers := s.workers()
	if len(workers) == 0 {
		return nil, errors.New("no worker is running")
	}
	all, err := call(ctx, workers[0], op, protocol.Nothing{})
	for _, p := range workers[1:] {
		more, _ := call(ctx, p, op, protocol.Nothing{}) // it may just have ended
		for _, old := range more {
			if i := slices.IndexFunc(all, func(item T) bool { return name(item) == name(old) }); i >= 0 {
				add(&all[i], old)
			}
		}
	}
	return all, err
}

// Cut resets the balanced connections to these IPs. It waits only briefly.
func (s *Supervisor) Cut(ips []netip.Addr) {
	ctx, cancel := context.WithTimeout(context.Background(), 200*time.Millisecond)
	defer cancel()
	for _, p := range s.workers() {
		if _, err := call(ctx, p, protocol.Cut, ips); err != nil {
			s.opts.Log.Warn("cannot reset a worker's connections", "error", err)
		}
	}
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
	var stops sync.WaitGroup
	for _, p := range s.workers() {
		stops.Go(func() {
			_, _ = call(ctx, p, protocol.Retire, protocol.Retirement{GraceMillis: grace.Milliseconds()}) // it is killed otherwise
			select {
			case <-p.done:
			case <-ctx.Done():
				p.kill()
			}
		})
	}
	stops.Wait()
}
