package kubelink

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"os/exec"
	"reflect"
	"runtime"
	"syscall"
	"time"

	"drover/internal/kube/agent"
)

const (
	// killAfter is the silence after which a frozen process is replaced.
	killAfter = 30 * time.Second
	// stopWithin is how long it has to give up what it holds in Kubernetes.
	stopWithin = time.Second
)

var errSilent = errors.New("it did not answer for " + killAfter.String())

// supervise keeps the process running while the config has the key kubernetes.
func (l *Link) supervise(ctx context.Context) {
	// The kernel sends Pdeathsig when the thread that started the child ends.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	for pause := time.Duration(0); ctx.Err() == nil; {
		began, next := time.Now(), l.ordered
		var again <-chan time.Time
		if wanted, err := l.runProcess(ctx); wanted {
			if time.Since(began) > time.Minute {
				pause = 0
			}
			pause = min(2*pause+200*time.Millisecond, 10*time.Second)
			next, again = nil, time.After(pause)
			if err != nil {
				l.opts.Event("kubernetes-restarted", "", "the Kubernetes process ended, and starts again: "+err.Error())
			}
		}
		select {
		case <-ctx.Done():
		case <-next:
		case <-again:
		}
	}
}

// Without stops the process, calls during, and lets a new one start.
func (l *Link) Without(during func() error) error {
	for !l.running.TryLock() {
		l.mu.Lock()
		l.stop()
		l.mu.Unlock()
		time.Sleep(5 * time.Millisecond)
	}
	defer l.running.Unlock()
	return during()
}

// runProcess returns an error if the process ended without being told to.
func (l *Link) runProcess(ctx context.Context) (wanted bool, err error) {
	l.running.Lock()
	defer l.running.Unlock()
	told, stop := context.WithCancel(ctx)
	defer stop()
	l.mu.Lock()
	wanted, l.stop = l.order.Setup != nil, stop
	l.mu.Unlock()
	if wanted {
		err = l.converse(told)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.report, l.crash = (agent.Report{}), ""; err == nil || told.Err() != nil {
		return wanted, nil
	}
	l.crash = err.Error()
	return wanted, err
}

// converse runs one process to its end.
func (l *Link) converse(ctx context.Context) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	// This binary, even if an upgrade has put another at its path.
	cmd := exec.CommandContext(ctx, "/proc/self/exe")
	cmd.Args, cmd.Stderr = append([]string{os.Args[0], agent.Command}, l.opts.Args...), os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	in, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	out, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	cmd.Cancel, cmd.WaitDelay = in.Close, stopWithin
	if err := cmd.Start(); err != nil {
		return err
	}
	go l.sendOrders(ctx, in)
	silence := time.AfterFunc(killAfter, func() { cancel(errSilent) })
	defer silence.Stop()
	for decoder := json.NewDecoder(out); ; silence.Reset(killAfter) {
		var m agent.Message
		if decoder.Decode(&m) != nil {
			break
		}
		l.receive(ctx, m)
	}
	cause := context.Cause(ctx)
	cancel(nil)
	return cmp.Or(cause, cmd.Wait())
}

// sendOrders sends the parts that have changed.
func (l *Link) sendOrders(ctx context.Context, to io.Writer) {
	var sent agent.Order
	for encoder := json.NewEncoder(to); ; {
		l.mu.Lock()
		order := l.order
		l.mu.Unlock()
		if news := order; order.Setup != nil {
			if sent.Setup != nil && sent.Setup.Digest == order.Setup.Digest {
				news.Setup = nil
			}
			if sent.State != nil && sent.State.Stamp == order.State.Stamp {
				news.State = nil
			}
			if reflect.DeepEqual(sent.World, order.World) {
				news.World = nil
			}
			if sent = order; news != (agent.Order{}) && encoder.Encode(news) != nil {
				return
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-l.ordered:
		}
	}
}

func (l *Link) receive(ctx context.Context, m agent.Message) {
	switch {
	case m.Report != nil:
		l.mu.Lock()
		l.report, l.crash = *m.Report, ""
		l.mu.Unlock()
	case m.Event != nil:
		l.opts.Event(m.Event.Kind, m.Event.Subject, m.Event.Message)
	case m.Proposal != nil:
		l.store(ctx, *m.Proposal)
	}
}
