package workers

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"drover/internal/child"
	"drover/internal/worker/protocol"
)

const (
	// callTimeout bounds a call to a worker that may be frozen.
	callTimeout = 10 * time.Second
	// busyTimeout bounds the start of one that is short of CPU. Another would be no faster.
	busyTimeout = 2 * time.Minute
)

// process is the keeper's handle on one worker.
type process struct {
	os   *os.Process
	done chan struct{}
	exit string // how it ended; set before done closes

	mu      sync.RWMutex
	control int // -1 once it has ended
}

// startProcess runs a worker from the binary at path.
func startProcess(path string, opts Options) (*process, error) {
	cmd, control, err := child.Command(path, unix.SOCK_SEQPACKET, append([]string{"worker"}, opts.Args...)...)
	if err != nil {
		return nil, err
	}
	defer cmd.ExtraFiles[0].Close()
	cmd.Stdout, cmd.Stderr = os.Stderr, os.Stderr
	if err := opts.Spawn(cmd); err != nil {
		unix.Close(control)
		return nil, err
	}
	return watchProcess(cmd.Process, control), nil
}

func watchProcess(worker *os.Process, control int) *process {
	p := &process{os: worker, control: control, done: make(chan struct{})}
	go func() {
		if state, err := worker.Wait(); err != nil {
			p.exit = err.Error()
		} else {
			p.exit = state.String()
		}
		p.mu.Lock()
		unix.Close(p.control)
		p.control = -1
		p.mu.Unlock()
		close(p.done)
	}()
	return p
}

func (p *process) ended() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

func (p *process) kill() { _ = p.os.Kill() } // it may have ended already

// send passes a descriptor to the worker.
func (p *process) send(ctx context.Context, h protocol.Header, fd int) error {
	h.Version = protocol.Version
	packet, err := json.Marshal(h)
	if err != nil {
		return err
	}
	for {
		p.mu.RLock()
		err := unix.Sendmsg(p.control, packet, unix.UnixRights(fd), nil, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL)
		p.mu.RUnlock()
		if !errors.Is(err, unix.EAGAIN) && !errors.Is(err, unix.EINTR) {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(5 * time.Millisecond):
		}
	}
}

// open starts an operation and returns its stream.
func (p *process) open(ctx context.Context, op protocol.Name) (net.Conn, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(pair[1])
	stream, err := child.Conn(pair[0])
	if err != nil {
		return nil, err
	}
	if err := p.send(ctx, protocol.Header{Op: op}, pair[1]); err != nil {
		stream.Close()
		return nil, err
	}
	return stream, nil
}

func call[Value, Request any](ctx context.Context, p *process, op protocol.Op[Request, Value], request Request) (Value, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return exchange(ctx, p, op, request)
}

// whileBusy returns a context that ends once the worker has not been busy for a callTimeout.
func (p *process) whileBusy(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithTimeout(ctx, busyTimeout)
	go func() {
		defer cancel()
		for worked := time.Now(); time.Since(worked) < callTimeout; {
			select {
			case <-ctx.Done():
				return
			case <-time.After(time.Second):
			}
			if p.busy() {
				worked = time.Now()
			}
		}
	}()
	return ctx, cancel
}

// exchange is call for a ctx that the caller will end.
func exchange[Value, Request any](ctx context.Context, p *process, op protocol.Op[Request, Value], request Request) (Value, error) {
	var a protocol.Answer[Value]
	stream, err := p.open(ctx, op.Name)
	if err == nil {
		context.AfterFunc(ctx, func() { stream.Close() })
		a, err = op.Ask(stream, request)
	}
	if err != nil {
		return a.Value, p.explain(ctx, err)
	}
	if a.Error != "" {
		return a.Value, errors.New(a.Error)
	}
	return a.Value, nil
}

// explain names the likely cause of a failed exchange.
func (p *process) explain(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return errors.New("the worker does not answer")
	}
	select {
	case <-p.done:
		return fmt.Errorf("the worker ended (%s)", p.exit)
	case <-time.After(200 * time.Millisecond):
		return fmt.Errorf("talking to the worker: %w", err)
	}
}

// busy reports whether the worker has a thread that is running or waits for a
// CPU. Such a worker is slow, not stuck, and a move would not help it.
func (p *process) busy() bool {
	stats, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/stat", p.os.Pid)) // the pattern is well formed
	for _, path := range stats {
		stat, err := os.ReadFile(path)
		if i := bytes.LastIndexByte(stat, ')'); err == nil && i >= 0 && bytes.HasPrefix(stat[i:], []byte(") R")) {
			return true
		}
	}
	return false
}
