package guard

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strconv"
	"strings"

	"drover/internal/health"
	"drover/internal/runner/engine"
	"drover/internal/sandbox"
)

// NoEngineError is a container's check that could not be tried, which says nothing
// about the container.
type NoEngineError struct{ error }

// CheckCommand returns what runs the command of the replica's check once, with more
// variables. It has the replica's rights, as it may execute files that the replica
// can change. It is not safe for concurrent use.
func (l *Launch) CheckCommand() func(ctx context.Context, env []string) (output string, err error) {
	if l.Workload.Image != "" {
		return l.checkContainer
	}
	var known *account
	return func(ctx context.Context, env []string) (string, error) {
		if known == nil {
			a, err := l.account()
			if err != nil {
				return "", err
			}
			known = &a
		}
		return l.checkProcess(ctx, *known, env)
	}
}

func (l *Launch) checkProcess(ctx context.Context, a account, env []string) (output string, err error) {
	command := l.Expand(l.Workload.Check.Command...)
	if command[0], err = l.find(l.Workload.Check.Command); err != nil {
		return "", err
	}
	sandbox.OnOwnThread(func() {
		output, err = health.RunCheck(ctx, command, func(cmd *exec.Cmd) error {
			if a.credential != nil || a.view != nil {
				cmd.Env = nil // drover's own
			}
			cmd.Env, cmd.Dir = slices.Concat(cmd.Env, l.processEnvironment(a), env), l.workDir()
			return a.enter(cmd.SysProcAttr)
		})
	})
	return output, err
}

func (l *Launch) checkContainer(ctx context.Context, env []string) (output string, err error) {
	e, err := engine.Open(ctx)
	if err != nil {
		return "", NoEngineError{err}
	}
	defer e.Close()
	// Inside, a volume's folder and a published port have other names.
	inside := *l
	for _, v := range l.Workload.Volumes {
		if l.path(v.Source) == l.Folders.Data {
			inside.Folders.Data = v.Target
		}
	}
	if port, _ := l.Workload.Port(l.Workload.CheckPort); l.Workload.Network != "" && port.Name != "" {
		env = append(slices.Clone(env), "DROVER_BACKEND_IP=127.0.0.1")
		if port.Inside != 0 {
			env = append(env, "DROVER_BACKEND_PORT="+strconv.Itoa(int(port.Inside)))
		}
	}
	command := inside.Expand(l.Workload.Check.Command...)
	for i, word := range command {
		command[i] = strings.ReplaceAll(word, l.filesDir()+"/", "/")
	}
	return e.Exec(ctx, l.containerName(), command, env)
}

// TryCheck says how a container's check fails, or nil if it passes or cannot be judged.
func (l *Launch) TryCheck(ctx context.Context) error {
	port := l.Workload.Check.Port
	if port == 0 {
		port = l.Ports[l.Workload.CheckPort]
	}
	output, err := l.checkContainer(ctx, []string{"DROVER_BACKEND_IP=" + l.Address.String(), fmt.Sprint("DROVER_BACKEND_PORT=", port)})
	_, untried := errors.AsType[NoEngineError](err)
	switch {
	case err == nil || untried || ctx.Err() != nil:
		return nil //nolint:nilerr // a slow engine is no verdict
	case output != "":
		return errors.New(err.Error() + ": " + output)
	}
	return err
}
