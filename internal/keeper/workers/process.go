package workers

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"drover/internal/child"
	"drover/internal/wakeup"
	"drover/internal/worker/protocol"
)

const (
	// callTimeout bounds a call to a worker that may be frozen.
	callTimeout = 10 * time.Second
	// busyTimeout bounds the start of one that is short of CPU. Another would be no faster.
	busyTimeout = 2 * time.Minute
)

// Process is a running child. *os.Process is one.
type Process interface {
	Kill() error
	Wait() (*os.ProcessState, error)
}

// Starter runs a child from the binary at path.
type Starter func(path string) (Process, Child, error)

// Exec is the Starter of real processes with these arguments. spawn must start them from
// a thread that lives as long as the keeper; see child.Command. With no confinement,
// they have the keeper's rights.
//
// Their standard output is the keeper's log. Their standard error goes
// to stderr, which must not block: one that crashes ends only once it has written its stack.
func Exec(args []string, stderr io.Writer, spawn func(start func() error) error, confinement func() child.Confinement) Starter {
	return func(path string) (Process, Child, error) {
		cmd, control, err := child.Command(path, unix.SOCK_SEQPACKET, args...)
		if err != nil {
			return nil, Child{}, err
		}
		defer cmd.ExtraFiles[0].Close()
		cmd.Stdout, cmd.Stderr = os.Stderr, stderr
		if confinement != nil {
			confinement().Apply(cmd)
		}
		if err := spawn(cmd.Start); err != nil {
			unix.Close(control)
			return nil, Child{}, err
		}
		return cmd.Process, Child{PID: cmd.Process.Pid, Control: control, Confined: confinement != nil}, nil
	}
}

// process is the keeper's handle on a worker, or on the privileged process.
type process struct {
	os    Process
	at    Child
	line  protocol.Line
	done  chan struct{}
	exit  string          // how it ended; set before done closes
	told  protocol.Inputs // guarded by the supervisor's work
	stale bool            // it has asked to be replaced; guarded by the supervisor's mu
}

func (s *Supervisor) start(path string) (*process, error) {
	running, at, err := s.opts.Start(path)
	if err != nil {
		return nil, err
	}
	return s.adopt(running, at, path), nil
}

func (s *Supervisor) adopt(worker Process, at Child, binary string) *process {
	p := watch(worker, at)
	go s.answerRequests(p, binary)
	return p
}

func watch(running Process, at Child) *process {
	p := &process{os: running, at: at, line: protocol.NewLine(at.Control), done: make(chan struct{})}
	go func() {
		if state, err := running.Wait(); err != nil {
			p.exit = err.Error()
		} else {
			p.exit = state.String()
		}
		p.line.Close()
		close(p.done)
	}()
	return p
}

func (p *process) ended() bool { return wakeup.Closed(p.done) }

func (p *process) endsWithin(patience time.Duration) bool {
	select {
	case <-p.done:
		return true
	case <-time.After(patience):
		return false
	}
}

func (p *process) kill() { _ = p.os.Kill() } // it may have ended already

func call[Value, Request any](ctx context.Context, p *process, op protocol.Op[Request, Value], request Request) (Value, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	value, err := op.Ask(ctx, p.line, request)
	return value, p.explain(ctx, err)
}

// whileBusy returns a context that ends once the worker has not been busy for a callTimeout.
func (p *process) whileBusy(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithTimeout(ctx, busyTimeout)
	go func() {
		defer cancel()
		for worked := time.Now(); time.Since(worked) < callTimeout && wakeup.Sleep(ctx, time.Second); {
			if p.busy() {
				worked = time.Now()
			}
		}
	}()
	return ctx, cancel
}

// explain names the likely cause of a failed exchange.
func (p *process) explain(ctx context.Context, err error) error {
	if _, refused := errors.AsType[protocol.Refusal](err); refused || err == nil {
		return err
	}
	if ctx.Err() != nil {
		return errors.New("the worker does not answer")
	}
	if p.endsWithin(200 * time.Millisecond) {
		return fmt.Errorf("the worker ended (%s)", p.exit)
	}
	return fmt.Errorf("talking to the worker: %w", err)
}

// busy reports whether the worker has a thread that is running or waits for a
// CPU. Such a worker is slow, not stuck, and a move would not help it.
func (p *process) busy() bool {
	stats, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/stat", p.at.PID)) // the pattern is well formed
	for _, path := range stats {
		stat, err := os.ReadFile(path)
		if i := bytes.LastIndexByte(stat, ')'); err == nil && i >= 0 && bytes.HasPrefix(stat[i:], []byte(") R")) {
			return true
		}
	}
	return false
}
