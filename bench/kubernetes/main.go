// Command kubernetes times what clients of drover's Kubernetes control plane meet
// in faults and in planned work. Trials with real pods run only when they are named.
// It needs Kubernetes' programs in PATH, and for pods containerd's: see docs/testing.md.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"
	"time"

	"drover/bench/internal/harness"
	"drover/internal/lab"
	"drover/internal/lab/controlplane"
	"drover/internal/lab/podlab"
)

type trial struct {
	name, about string
	run         func(*rig, context.Context) error
}

func trials() []trial {
	return []trial{
		{"power-off", "each node in turn loses power and returns; writes must resume within " + resumeLimit.String(), (*rig).powerOff},
		{"worst", "the address moves to the store's leader, which then loses power; likewise", (*rig).worst},
		{"rolling", "the three API servers are replaced; no request may fail", (*rig).rolling},
		{"move", "the address moves to each node in turn; no request may fail, and kubectl's watch must go on", (*rig).move},
	}
}

func main() {
	runs := flag.Int("runs", 1, "how often to run each trial")
	flag.Usage = func() {
		fmt.Fprint(os.Stderr, "Usage: kubernetes [flags] [TRIAL...]\n\n")
		for _, t := range trials() {
			fmt.Fprintf(os.Stderr, "  %-11s %s\n", t.name, t.about)
		}
		fmt.Fprint(os.Stderr, "\nWith real pods, only when named:\n\n")
		for _, t := range podTrials() {
			fmt.Fprintf(os.Stderr, "  %-11s %s\n", t.name, t.about)
		}
		fmt.Fprintln(os.Stderr)
		flag.PrintDefaults()
	}
	flag.Parse()
	chosen := slices.DeleteFunc(trials(), func(t trial) bool { return flag.NArg() > 0 && !slices.Contains(flag.Args(), t.name) })
	withPods := slices.DeleteFunc(podTrials(), func(t podTrial) bool { return !slices.Contains(flag.Args(), t.name) })
	if len(chosen)+len(withPods) < flag.NArg() || *runs < 1 {
		flag.Usage()
		os.Exit(2)
	}
	if _, err := podlab.StartJanitor(); err != nil {
		harness.Misused(err)
	}
	harness.Main(func(ctx context.Context, env harness.Env) error {
		for _, t := range slices.Repeat(withPods, *runs) {
			if err := t.runIn(ctx, env.Drover, env.Dir); err != nil {
				return fmt.Errorf("%s: %w", t.name, err)
			}
		}
		if len(chosen) == 0 {
			return nil
		}
		return run(ctx, env.Drover, env.Dir, slices.Repeat(chosen, *runs))
	})
}

// run runs all trials on one control plane, under one load.
func run(ctx context.Context, binary, dir string, chosen []trial) error {
	l, err := lab.New(dir)
	if err != nil {
		return err
	}
	defer l.Close()
	r, err := newRig(ctx, l, binary)
	if err != nil {
		return err
	}
	defer r.load.Stop()
	for _, t := range chosen {
		if err := t.run(r, ctx); err != nil {
			return fmt.Errorf("%s: %w", t.name, err)
		}
	}
	lost, of, err := r.load.Lost(ctx)
	if err != nil {
		return err
	}
	fmt.Printf("lost: %d of %d acknowledged writes\n", len(lost), of)
	if len(lost) > 0 {
		r.missed = append(r.missed, fmt.Errorf("writes are lost: %v", lost))
	}
	return errors.Join(r.missed...)
}

func newRig(ctx context.Context, l *lab.Lab, binary string) (*rig, error) {
	var hosts []*lab.Host
	for _, name := range []string{"n1", "n2", "n3", "client"} {
		host, err := l.AddHost(name)
		if err != nil {
			return nil, err
		}
		hosts = append(hosts, host)
	}
	r, began := &rig{}, time.Now()
	var err error
	if r.Plane, err = controlplane.Install(binary, hosts[:3], hosts[3], func(config string) string { return config }); err != nil {
		return nil, err
	}
	for _, n := range r.Nodes {
		if err := n.Start(); err != nil {
			return nil, err
		}
	}
	if _, err := r.Await(ctx, r.Nodes); err != nil {
		return nil, err
	}
	fmt.Printf("start: three blank nodes are ready after %.1f s\n", time.Since(began).Seconds())
	r.load, err = r.Write()
	return r, err
}
