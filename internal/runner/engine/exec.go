package engine

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/moby/moby/api/pkg/stdcopy"
	"github.com/moby/moby/client"

	"drover/internal/runner/proc"
)

// maxOutput is how many bytes of a command's output are kept.
const maxOutput = 4 << 10

// Exec runs a command in a running container, as its user and with more variables.
// It returns the start of its output. If ctx ends first, the command is killed.
func (e *Engine) Exec(ctx context.Context, container string, command, env []string) (output string, err error) {
	created, err := e.api.ExecCreate(ctx, container, client.ExecCreateOptions{Cmd: command, Env: env, AttachStdout: true, AttachStderr: true})
	if err != nil {
		return "", err
	}
	defer func() {
		if ctx.Err() != nil {
			e.killExec(context.WithoutCancel(ctx), created.ID)
		}
		go dismissMonitors(created.ID)
	}()
	stream, err := e.api.ExecAttach(ctx, created.ID, client.ExecAttachOptions{})
	if err != nil {
		return "", err
	}
	defer stream.Close()
	defer context.AfterFunc(ctx, stream.Close)()
	output = readStart(stream.Reader)
	for ; ; time.Sleep(20 * time.Millisecond) {
		state, err := e.api.ExecInspect(ctx, created.ID, client.ExecInspectOptions{})
		switch {
		case err != nil:
			return output, err
		case state.Running:
		case state.ExitCode != 0:
			return output, fmt.Errorf("exit status %d", state.ExitCode)
		default:
			return output, nil
		}
	}
}

// readStart reads a stream of output to its end.
func readStart(stream io.Reader) string {
	r, w := io.Pipe()
	go func() {
		_, err := stdcopy.StdCopy(w, w, stream)
		w.CloseWithError(err)
	}()
	start, _ := io.ReadAll(io.LimitReader(r, maxOutput)) // the exit status is what counts
	_, _ = io.Copy(io.Discard, r)
	return strings.TrimSpace(string(start))
}

// killExec ends a command and its children. The engines have no call for that.
func (e *Engine) killExec(ctx context.Context, id string) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	state, err := e.api.ExecInspect(ctx, id, client.ExecInspectOptions{})
	if err == nil && state.Running && inContainer(state.PID, state.ContainerID) {
		proc.KillTree(state.PID)
	}
}

// inContainer tells whether the engine's number for a process holds in this PID namespace.
func inContainer(pid int, id string) bool {
	groups, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", pid))
	return id != "" && bytes.Contains(groups, []byte(id))
}

// dismissMonitors ends the two conmon processes that Podman keeps for five minutes
// after each command, which for a check makes hundreds. SIGTERM cuts their sleep
// short, and they tidy up at once. They may not be asleep yet at the first try.
func dismissMonitors(id string) {
	for range 5 {
		time.Sleep(time.Second)
		if !proc.SignalWithArguments(syscall.SIGTERM, id, "--exit-delay") {
			return
		}
	}
}
