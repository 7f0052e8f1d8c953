package workers

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"drover/internal/balancer"
	"drover/internal/balancer/kernel"
	"drover/internal/child"
	"drover/internal/health"
	"drover/internal/wakeup"
	"drover/internal/worker/protocol"
)

// Handoff is what a keeper leaves to the one that it executes.
type Handoff struct {
	SelfCheck health.SelfCheck `json:"self_check"`
	Private   Socket           `json:"private"`
	Sockets   []Socket         `json:"sockets"`
	Workers   []Child          `json:"workers"` // the current one first
	Locker    *kernel.Locker   `json:"locker,omitempty"`
	Lookup    int              `json:"lookup,omitempty"`
}

// Child is a running worker.
type Child struct {
	PID      int  `json:"pid"`
	Control  int  `json:"control"`
	Confined bool `json:"confined,omitempty"`
}

// FDs lists the descriptors that must stay open across the exec.
func (h *Handoff) FDs() []int {
	fds := []int{h.Private.FD}
	for _, s := range h.Sockets {
		fds = append(fds, s.FD)
	}
	for _, w := range h.Workers {
		fds = append(fds, w.Control)
	}
	if h.Locker != nil {
		fds = append(fds, int(*h.Locker))
	}
	if h.Lookup != 0 {
		fds = append(fds, h.Lookup)
	}
	return fds
}

// Replace starts a worker from the binary at path and, once that one serves,
// lets the old one finish its connections. On an error the old one goes on serving.
func (s *Supervisor) Replace(ctx context.Context, path string) error {
	s.work.Lock()
	defer s.work.Unlock()
	p, err := s.start(path)
	if err != nil {
		return err
	}
	err = s.configure(ctx, p, false)
	if err == nil {
		awaitChecks(ctx, p)
		err = s.configure(ctx, p, true)
	}
	if err != nil {
		p.kill()
		return err
	}
	s.succeed(ctx, p)
	if s.usesKernel() {
		s.orderKernel(ctx, callTimeout) // it gets the maps now, as an exec would make it wait
	}
	return nil
}

// succeed makes a worker the current one, and retires the one that was.
func (s *Supervisor) succeed(ctx context.Context, p *process) {
	s.turn.Lock()
	defer s.turn.Unlock()
	s.mu.Lock()
	old := s.current
	s.current = p
	if old != nil {
		s.retired = append(s.retired, old)
	}
	s.mu.Unlock()
	go s.follow(p)
	wakeup.Raise(s.wake)
	if old != nil {
		if _, err := call(context.WithoutCancel(ctx), old, protocol.Retire, protocol.Retirement{}); err != nil {
			old.kill()
		}
	}
}

// renew replaces a worker that has asked for it, or that an earlier keeper has left
// unconfined. That waits for the replicas, which so far only the inherited worker knows.
func (s *Supervisor) renew(ctx context.Context) error {
	s.mu.Lock()
	p := s.current
	due := p != nil && (p.stale || !p.at.Confined) && s.setup.Inputs[protocol.Replicas.Name] != nil
	s.mu.Unlock()
	if !due {
		return nil
	}
	if err := s.Replace(ctx, child.Self); err != nil {
		return fmt.Errorf("replacing it by a newly confined one: %w", err)
	}
	return nil
}

// awaitChecks lets a new worker learn which backends are ready before it gets
// any client. The old one serves meanwhile.
func awaitChecks(ctx context.Context, p *process) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	for {
		all, err := call(ctx, p, protocol.Status, protocol.Nothing{})
		if err != nil || !slices.ContainsFunc(all, func(b balancer.Status) bool { return !b.Checked }) {
			return
		}
		time.Sleep(20 * time.Millisecond)
	}
}

// Suspend calls exec while no worker or socket can change.
func (s *Supervisor) Suspend(exec func(*Handoff) error) error {
	s.work.Lock()
	defer s.work.Unlock()
	workers := s.workers()
	s.mu.Lock()
	h := &Handoff{Locker: &s.locker, SelfCheck: s.selfCheck, Private: s.private, Sockets: slices.Clone(s.sockets), Lookup: s.lookup.fd()}
	serving := len(workers) > 0 && workers[0] == s.current
	s.mu.Unlock()
	if !serving {
		return errors.New("the worker has ended")
	}
	defer func() {
		for _, w := range h.Workers {
			unix.Close(w.Control)
		}
	}()
	for _, p := range workers {
		var err error
		_ = p.line.Control(func(fd uintptr) { // it fails for a worker that has ended
			var control int // a copy, which that worker's end cannot close meanwhile
			control, err = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0)
			h.Workers = append(h.Workers, Child{p.at.PID, control, p.at.Confined})
		})
		if err != nil {
			return err
		}
	}
	var err error
	s.withoutPrivileged(func() { err = exec(h) })
	return err
}

func (s *Supervisor) inherit(h *Handoff) error {
	s.selfCheck, s.private, s.sockets = h.SelfCheck, h.Private, h.Sockets
	s.lookup.inherited = h.Lookup
	for i, w := range h.Workers {
		running, err := os.FindProcess(w.PID)
		if err != nil {
			return fmt.Errorf("finding the worker: %w", err)
		}
		p := s.adopt(running, w, child.Self)
		if i == 0 {
			s.current = p
		} else {
			s.retired = append(s.retired, p)
		}
	}
	if s.current != nil {
		go s.follow(s.current)
	}
	return nil
}
