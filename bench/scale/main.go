// Command scale runs a large cluster of real nodes in a sealed lab. It times the
// start, measures what an idle node costs, and cuts holders' power.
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
)

// The limits of an outage, in milliseconds.
const (
	medianLimit = 150
	worstLimit  = 250
)

type options struct {
	nodes, addresses, backends, replicas int
	checkEvery, idleFor                  time.Duration
	powerOffs                            int
}

func main() {
	var o options
	flag.IntVar(&o.nodes, "nodes", 30, "3 to 80")
	flag.IntVar(&o.addresses, "addresses", 100, "1 to 128, each with a balancer")
	flag.IntVar(&o.backends, "backends", 1000, "shared out among the balancers")
	flag.IntVar(&o.replicas, "replicas", 500, "in services of ten")
	flag.DurationVar(&o.checkEvery, "check-every", 2*time.Minute, "every node checks every backend, and here all share the same cores")
	flag.DurationVar(&o.idleFor, "idle-for", 30*time.Second, "how long the idle cluster is measured")
	flag.IntVar(&o.powerOffs, "power-offs", 10, "how often a holder loses power")
	flag.Parse()
	if flag.NArg() > 0 || o.nodes < 3 || o.nodes > 80 || o.addresses < 1 || o.addresses > 128 || o.backends < o.addresses || o.replicas < 0 {
		harness.Misused(errors.New("a number is out of range, or there are fewer backends than addresses; see -help"))
	}
	harness.Main(func(ctx context.Context, env harness.Env) (err error) {
		if err := standApart(); err != nil {
			fmt.Fprintln(os.Stderr, "the client competes with the nodes for the cores:", err)
		}
		r := &rig{options: o}
		if r.Lab, err = lab.New(env.Dir); err != nil {
			return err
		}
		defer r.Close()
		if err := r.install(env.Drover); err != nil {
			return err
		}
		return r.measure(ctx)
	})
}

func (r *rig) measure(ctx context.Context) error {
	fmt.Printf("%d nodes, %d addresses, %d backends, %d replicas\n", r.nodes, r.addresses, r.backends, r.replicas)
	began := time.Now()
	for _, stage := range []struct {
		name string
		do   func() error
	}{{"with its nodes", func() error { return nil }}, {"with its addresses spread", r.spread}, {"with its services", r.addServices}} {
		if err := stage.do(); err != nil {
			return err
		}
		if err := r.converge(ctx); err != nil {
			return err
		}
		fmt.Printf("at rest %s after %.0f s\n", stage.name, time.Since(began).Seconds())
	}
	if err := r.idle(ctx); err != nil {
		return err
	}
	var outages []float64
	for i := range r.powerOffs {
		outage, err := r.powerOff(ctx, i)
		if err != nil {
			return err
		}
		outages = append(outages, float64(outage.Milliseconds()))
	}
	if len(outages) == 0 {
		return nil
	}
	median, worst := harness.Median(outages), slices.Max(outages)
	fmt.Printf("outage of a dead holder's slowest address: median %g ms, worst %g ms, of %v\n", median, worst, outages)
	if median > medianLimit || worst > worstLimit {
		return fmt.Errorf("the limits are %d and %d ms", medianLimit, worstLimit)
	}
	return nil
}
