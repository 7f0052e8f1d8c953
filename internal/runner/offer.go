package runner

import (
	"cmp"
	"context"
	"fmt"
	"os/exec"
	"sync"
	"time"

	"drover/internal/config"
	"drover/internal/runner/cgroup"
	"drover/internal/runner/engine"
)

const noExecReason = "the node was started with --no-exec"

// Capacity is the node's cores and memory, within the keeper's own cgroup.
func (r *Runner) Capacity() config.Resources { return cgroup.Find().Capacity() }

// Unable says, by service name, why this node cannot run a service: --no-exec,
// a missing user or engine, or a program that cannot run here.
// It may take two seconds.
func (r *Runner) Unable(ctx context.Context, services []config.Service) map[string]string {
	noEngine := sync.OnceValue(func() error {
		ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
		defer cancel()
		e, err := engine.Open(ctx)
		if err == nil {
			e.Close()
		}
		return err
	})
	reasons := map[string]string{}
	for _, s := range services {
		var err error
		switch {
		case r.opts.NoExec:
			reasons[s.Name] = noExecReason
		case s.Image != "":
			err = noEngine()
		default:
			err = cmp.Or(r.sample(s).Runnable(), findVersioned(s))
		}
		if err != nil {
			reasons[s.Name] = oneLine(err.Error())
		}
	}
	return reasons
}

// findVersioned looks for the program that a service's command starts in its turn.
func findVersioned(s config.Service) error {
	if _, err := exec.LookPath(s.Versioned); s.Versioned != "" && err != nil {
		return fmt.Errorf("%s is not installed, or not executable", s.Versioned)
	}
	return nil
}

// Unenforced says, by service name, which limits this node cannot set. It could run the service without them.
func (r *Runner) Unenforced(services []config.Service) map[string]string {
	reasons, tried := map[string]string{}, map[string]string{}
	for _, s := range services {
		if r.opts.NoExec || s.Resources == (config.Resources{}) && s.Limits == nil {
			continue
		}
		// A control group is dear, and many services ask the same of it.
		kind := fmt.Sprint(s.Image != "", s.Resources.MilliCPU > 0, s.Resources.Memory > 0, s.Limits)
		if _, known := tried[kind]; !known {
			trial := config.Service{Name: "trial", Workload: config.Workload{Program: s.Program}}
			tried[kind] = oneLine(r.sample(trial).Unenforced())
		}
		if tried[kind] != "" {
			reasons[s.Name] = tried[kind]
		}
	}
	return reasons
}
