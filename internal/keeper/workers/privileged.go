package workers

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"drover/internal/worker/protocol"
)

// privilegedGrace is how long the privileged process has to kill its commands and end.
const privilegedGrace = time.Second

// privilegedKeeper is the keeper's side of the privileged process, which runs only once
// a worker has asked for something.
type privilegedKeeper struct {
	starting   sync.Mutex // guards the next three; held while none may run
	binary     string
	privileged *process
	stopped    bool
	commands   atomic.Int32 // those that run
}

// askPrivileged waits for as long as the request may take, and then as for any call.
func askPrivileged[Request, Value any](
	ctx context.Context, s *Supervisor, op protocol.Op[Request, Value], request Request, takes time.Duration,
) (value Value, err error) {
	p, err := s.ensurePrivileged(ctx)
	if err != nil {
		return value, err
	}
	ctx, cancel := context.WithTimeout(ctx, max(takes, 0)+callTimeout)
	defer cancel()
	value, err = op.Ask(ctx, p.line, request)
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) && !p.busy() {
		s.opts.Log.Warn("the privileged process is stuck; killing it")
		p.kill()
	}
	return value, err
}

func (s *Supervisor) ensurePrivileged(ctx context.Context) (*process, error) {
	s.starting.Lock()
	defer s.starting.Unlock()
	switch p := s.privileged; {
	case s.stopped:
		return nil, errors.New("the keeper is stopping")
	case p != nil && !p.ended():
		return p, nil
	case p != nil:
		s.opts.Log.Warn("the privileged process has ended; starting another", "how", p.exit)
		s.privileged = nil
	}
	running, at, err := s.opts.StartPrivileged(s.binary)
	if err != nil {
		s.opts.Log.Error("the privileged process does not start", "error", err)
		return nil, fmt.Errorf("starting the privileged process: %w", err)
	}
	p := watch(running, at)
	if err := p.line.Send(ctx, protocol.Header{Op: protocol.Locker}, int(s.locker)); err != nil {
		p.kill()
		return nil, err
	}
	s.privileged = p
	return p, nil
}

// choosePrivileged ends a privileged process of another binary.
func (s *Supervisor) choosePrivileged(binary string) {
	s.starting.Lock()
	defer s.starting.Unlock()
	if binary != s.binary {
		s.binary = binary
		s.endPrivileged()
	}
}

// withoutPrivileged ends the privileged process, and lets none start during the call.
func (s *Supervisor) withoutPrivileged(during func()) {
	s.starting.Lock()
	defer s.starting.Unlock()
	s.endPrivileged()
	during()
}

func (s *Supervisor) endPrivileged() {
	if p := s.privileged; p != nil {
		p.line.Close()
		if !p.endsWithin(privilegedGrace) {
			p.kill()
			p.endsWithin(privilegedGrace)
		}
	}
	s.privileged = nil
}
