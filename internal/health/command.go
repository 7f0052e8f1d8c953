package health

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"time"
)

const (
	// maxOutput is how many bytes of a command's output are kept.
	maxOutput = 4 << 10
	// outputGrace is how long output is awaited from the children of a command
	// that has ended.
	outputGrace = 100 * time.Millisecond
)

// leftovers is the fate of the children of a command that ends by itself.
type leftovers bool

const (
	keepLeftovers leftovers = false // a hook may start a daemon
	killLeftovers leftovers = true  // a check would pile them up
)

// RunCommand runs argv, without a shell, in a session and process group of its
// own, with extraEnv added to the environment. It returns the first 4 KiB of
// standard output and error, trimmed. If ctx ends first, the command and all
// that it started are killed, and the error wraps ctx's.
func RunCommand(ctx context.Context, argv, extraEnv []string) (output string, err error) {
	return runCommand(ctx, argv, extraEnv, nil, keepLeftovers)
}

// RunCheck is RunCommand for a check, whose children end with it. adjust has the
// last word on how it starts, and is called on the thread that starts it.
func RunCheck(ctx context.Context, argv []string, adjust func(*exec.Cmd) error) (output string, err error) {
	return runCommand(ctx, argv, nil, adjust, killLeftovers)
}

func runCommand(ctx context.Context, argv, extraEnv []string, adjust func(*exec.Cmd) error, fate leftovers) (string, error) {
	if len(argv) == 0 {
		return "", errors.New("the command is empty")
	}
	var output head
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Env = append(os.Environ(), extraEnv...)
	cmd.Stdout, cmd.Stderr = &output, &output
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL}
	cmd.WaitDelay = outputGrace
	cmd.Cancel = func() error {
		killTree(cmd.Process.Pid)
		return nil
	}

	// Pdeathsig fires when the starting thread ends, so that thread is kept.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if adjust != nil {
		if err := adjust(cmd); err != nil {
			return "", err
		}
	}
	err := cmd.Run()
	if fate == killLeftovers && cmd.Process != nil {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) // usually there are none
	}
	switch {
	case errors.Is(err, exec.ErrWaitDelay):
		err = nil
	case err != nil && ctx.Err() != nil:
		err = fmt.Errorf("killed: %w", ctx.Err())
	}
	return strings.TrimSpace(string(output)), err
}

// head keeps the start of what is written to it.
type head []byte

func (h *head) Write(p []byte) (int, error) {
	*h = append(*h, p[:min(len(p), maxOutput-len(*h))]...)
	return len(p), nil
}
