package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"drover/internal/api"
	"drover/internal/lab/cluster"
	"drover/internal/lab/controlplane"
)

const (
	resumeLimit = 3 * time.Second
	// watchFor is how long a node stays off, or the address with a node: long
	// enough for a late effect to show.
	watchFor = 4 * time.Second
)

type rig struct {
	*controlplane.Plane
	load   *controlplane.Load
	missed []error // limits
}

// rest waits until the control plane is whole, and begins a reading.
func (r *rig) rest(ctx context.Context) (api.Status, error) {
	status, err := r.Await(ctx, r.Nodes)
	if err == nil {
		_, err = r.load.Read(ctx)
	}
	return status, err
}

func report(ctx context.Context, load *controlplane.Load, what string) (controlplane.Reading, error) {
	reading, err := load.Read(ctx)
	if err == nil {
		fmt.Printf("%s: longest gap %.2f s with client-go, %.2f s with kubectl; %d writes acknowledged, %d failed\n",
			what, reading.Gap.Seconds(), reading.KubectlGap.Seconds(), reading.Acknowledged, len(reading.Failures))
	}
	return reading, err
}

func (r *rig) unnoticed(ctx context.Context, what string) error {
	reading, err := report(ctx, r.load, what)
	if len(reading.Failures) > 0 {
		r.missed = append(r.missed, fmt.Errorf("%s: %w", what, errors.Join(reading.Failures...)))
	}
	return err
}

func (r *rig) powerOff(ctx context.Context) error {
	for _, n := range r.Nodes {
		if err := r.powerCycle(ctx, n); err != nil {
			return err
		}
	}
	return nil
}

// worst leaves the writers' connections with the former holder, behind the node that dies.
func (r *rig) worst(ctx context.Context) error {
	status, err := r.rest(ctx)
	if err != nil {
		return err
	}
	n := r.Nodes[slices.IndexFunc(r.Nodes, func(n *cluster.Node) bool { return n.Name == status.Store.Leader })]
	if _, err := n.CLI("move", "api", n.Name); err != nil {
		return err
	}
	return r.powerCycle(ctx, n)
}

func (r *rig) powerCycle(ctx context.Context, n *cluster.Node) error {
	status, err := r.rest(ctx)
	if err != nil {
		return err
	}
	what := "power-off " + n.Name
	if status.Addresses[0].Holder == n.Name {
		what += ", the holder"
	}
	if status.Store.Leader == n.Name {
		what += ", the store's leader"
	}
	if err := n.PowerOff(); err != nil {
		return err
	}
	time.Sleep(watchFor)
	reading, err := report(ctx, r.load, what)
	if gap := max(reading.Gap, reading.KubectlGap); gap > resumeLimit {
		r.missed = append(r.missed, errors.Join(fmt.Errorf("%s: writes paused for %s", what, gap), errors.Join(reading.Failures...)))
	}
	if err := errors.Join(err, n.PowerOn(), n.Start()); err != nil {
		return err
	}
	if _, err := r.Await(ctx, r.Nodes); err != nil {
		return err
	}
	return r.unnoticed(ctx, "return of "+n.Name)
}

func (r *rig) rolling(ctx context.Context) error {
	if _, err := r.rest(ctx); err != nil {
		return err
	}
	began := time.Now()
	if err := r.Roll(ctx); err != nil {
		return err
	}
	return r.unnoticed(ctx, fmt.Sprintf("rolling restart in %.0f s", time.Since(began).Seconds()))
}

func (r *rig) move(ctx context.Context) error {
	if _, err := r.rest(ctx); err != nil {
		return err
	}
	watch, err := r.Watch(ctx)
	if err != nil {
		return err
	}
	defer watch.Stop()
	for _, n := range r.Nodes {
		if _, err := n.CLI("move", "api", n.Name); err != nil {
			return err
		}
		time.Sleep(watchFor)
		if err := watch.Sees(ctx); err != nil {
			return err
		}
	}
	return r.unnoticed(ctx, "moves, under one watch")
}
