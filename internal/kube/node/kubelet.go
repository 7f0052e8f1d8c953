package node

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"runtime"
	"sync"
	"syscall"
	"time"

	"drover/internal/wakeup"
)

// stopPatience is how long a program has from SIGTERM to SIGKILL.
const stopPatience = 8 * time.Second

// ErrExited says that a program has ended by itself. Its own last line says why.
var ErrExited = errors.New("the program has exited")

var errHeld = errors.New("the kubelet is held")

// Kubelet is the kubelet's process.
type Kubelet struct {
	command  []string
	released chan struct{}

	mu    sync.Mutex // guards the rest
	holds int
	kill  func() // returns when the process has ended; nil before the first
}

// Hold kills the kubelet, and returns when it has ended. No other starts until every hold is released.
func (k *Kubelet) Hold() (release func()) {
	k.mu.Lock()
	k.holds++
	kill := k.kill
	k.mu.Unlock()
	if kill != nil {
		kill()
	}
	return sync.OnceFunc(func() {
		k.mu.Lock()
		defer k.mu.Unlock()
		k.holds--
		wakeup.Raise(k.released)
	})
}

// run keeps the kubelet running while it is not held, until ctx ends or it exits.
func (k *Kubelet) run(ctx context.Context) error {
	for {
		if err := k.runOnce(ctx); !errors.Is(err, errHeld) {
			return err
		}
		if !wakeup.Next(ctx, k.released) {
			return nil
		}
	}
}

func (k *Kubelet) runOnce(ctx context.Context) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	ended := make(chan struct{})
	defer close(ended)
	k.mu.Lock()
	held := k.holds > 0
	k.kill = func() {
		cancel(errHeld)
		<-ended
	}
	k.mu.Unlock()
	if held {
		return errHeld
	}
	cmd := command(ctx, k.command...)
	cmd.Env = environment()
	terminate := cmd.Cancel
	cmd.Cancel = func() error {
		if errors.Is(context.Cause(ctx), errHeld) {
			return cmd.Process.Kill()
		}
		return terminate()
	}
	err := runTied(cmd)
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// environment makes client-go ping an idle connection. The address's next holder resets it then,
// where a watch through a dead holder would else hang for 45 s.
func environment() []string {
	return append(os.Environ(), "HTTP2_READ_IDLE_TIMEOUT_SECONDS=1")
}

// command prepares a program that writes where this process does, and gets SIGTERM when ctx ends.
func command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.WaitDelay = stopPatience
	return cmd
}

// runTied runs a program that dies with this process. It returns ErrExited if the program did start.
func runTied(cmd *exec.Cmd) error {
	runtime.LockOSThread() // the signal comes when the thread ends
	defer runtime.UnlockOSThread()
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := cmd.Run(); cmd.ProcessState == nil {
		return err
	}
	return ErrExited
}
