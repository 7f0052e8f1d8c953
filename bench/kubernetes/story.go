package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	"drover/internal/lab/podlab"
)

// kubernetesKey is where more keys go into the config.
const kubernetesKey = "\nkubernetes:\n"

// A step is one thing that an operator does to a cluster, with what must hold afterwards.
type step struct {
	about string
	run   func(context.Context) error
}

// tell takes the steps of a trial, up to the first that fails.
func tell(ctx context.Context, trial string, steps ...step) error {
	for _, s := range steps {
		began := time.Now()
		if err := s.run(ctx); err != nil {
			return fmt.Errorf("%s: %w", s.about, err)
		}
		fmt.Printf("%s: %s (%.0f s)\n", trial, s.about, time.Since(began).Seconds())
	}
	return nil
}

// inTurn stops at the first call that fails.
func inTurn(calls ...func() error) error {
	for _, call := range calls {
		if err := call(); err != nil {
			return err
		}
	}
	return nil
}

// withKubectl gives a member's script the command k.
const withKubectl = `k() { kubectl --kubeconfig /etc/drover/pki/admin.conf --request-timeout 20s "$@"; }; `

// once runs a script that must succeed at the first try.
func once(ctx context.Context, m *podlab.Machine, script string) error {
	_, err := m.Shell(ctx, withKubectl+script)
	return err
}

// until waits for each script to succeed.
func until(ctx context.Context, m *podlab.Machine, scripts ...string) error {
	for _, script := range scripts {
		if err := podlab.Await(ctx, script, func() error { return once(ctx, m, script) }); err != nil {
			return err
		}
	}
	return nil
}

// addKeys applies more keys under `kubernetes`, and does not wait for their rollout.
func addKeys(ctx context.Context, m *podlab.Machine, keys ...string) error {
	more := strings.NewReplacer(kubernetesKey, kubernetesKey+"  "+strings.Join(keys, "\n  ")+"\n")
	if err := m.Edit(ctx, podlab.ConfigFile, more.Replace); err != nil {
		return err
	}
	return until(ctx, m, "drover apply "+podlab.ConfigFile)
}

// rollOut replaces a text in the config, applies that, and waits.
func rollOut(ctx context.Context, m *podlab.Machine, old, text string) error {
	if err := m.Edit(ctx, podlab.ConfigFile, strings.NewReplacer(old, text).Replace); err != nil {
		return err
	}
	return once(ctx, m, "drover apply --wait "+podlab.ConfigFile)
}

// addMember copies the config's folder to a machine, and starts drover there.
func addMember(ctx context.Context, from, m *podlab.Machine) error {
	if err := from.CopyTo(ctx, m, podlab.ConfigDir); err != nil {
		return err
	}
	return m.StartDrover()
}

// reboot drains a machine, and resumes it after a power cycle. While it is off, the API must take a write.
func reboot(ctx context.Context, m, from *podlab.Machine) error {
	return inTurn(
		func() error { return once(ctx, from, "drover drain --wait "+m.Name) },
		m.PowerOff,
		func() error { return once(ctx, from, "sleep 5; k create configmap without-"+m.Name) },
		func() error { return m.PowerOn(ctx) },
		func() error { return until(ctx, from, "drover status | grep '^"+m.Name+" .* drained'") },
		func() error { return once(ctx, from, "drover resume "+m.Name) },
	)
}
