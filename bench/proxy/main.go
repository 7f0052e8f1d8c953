// Command proxy measures drover's balancer and its kernel path beside HAProxy, nginx
// and a direct connection, in one sealed lab.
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

type options struct {
	binary      string
	nginx       string // empty: it is left out
	runs        int
	length      time.Duration
	connections int
	idle        int
	size        int64
	json        bool
	names       []string
}

// A measure adds its readings to the rig's results.
type measure struct {
	name string
	run  func(*rig, context.Context) error
}

func measures() []measure {
	all := []measure{{transfersName, (*rig).transfers}}
	for _, rate := range rates() {
		all = append(all, measure{rate.name, func(r *rig, ctx context.Context) error { return r.rate(ctx, rate) }})
	}
	return append(all, measure{"latency", (*rig).latency}, measure{"bulk", (*rig).bulk}, measure{"idle", (*rig).idleMemory})
}

func main() {
	record := harness.Recorder()
	o, err := parseFlags()
	if err != nil {
		harness.Misused(err)
	}
	harness.Main(func(ctx context.Context, env harness.Env) error {
		o.binary = env.Drover
		results, err := measureAll(ctx, env.Dir, o)
		return errors.Join(err, printSummary(os.Stdout, summarize(results), o.json), record(results))
	})
}

func parseFlags() (o options, err error) {
	flag.StringVar(&o.nginx, "nginx", findNginx(), "its binary; with none, nginx is left out")
	flag.IntVar(&o.runs, "runs", 21, "runs of each measure, for each system; idle has 3 at most")
	flag.DurationVar(&o.length, "length", time.Second, "of a run, in whole seconds")
	flag.IntVar(&o.connections, "connections", 64, "that the load generator keeps busy")
	flag.IntVar(&o.idle, "idle", 9000, "connections that the measure idle holds")
	flag.Int64Var(&o.size, "size", 2<<30, "of each transfer, in bytes")
	flag.BoolVar(&o.json, "json", false, "print medians, spread and ratios as JSON")
	var known []string
	for _, m := range measures() {
		known = append(known, m.name)
	}
	flag.Usage = func() {
		fmt.Fprintf(os.Stderr, "Usage: proxy [flags] [MEASURE]...\n\nMeasures: %v; the default is all.\n\n", known)
		flag.PrintDefaults()
	}
	flag.Parse()
	if o.names = flag.Args(); len(o.names) == 0 {
		o.names = known
	}
	for _, name := range o.names {
		if !slices.Contains(known, name) {
			return o, fmt.Errorf("no measure is named %q; -help lists them", name)
		}
	}
	if o.runs < 1 || o.length < time.Second || o.connections < 1 || o.size < 1 || o.idle < 2 {
		return o, errors.New("-runs, -connections and -size must be at least 1, -idle at least 2, and -length at least 1s")
	}
	return o, nil
}

func measureAll(ctx context.Context, dir string, o options) (_ harness.Results, err error) {
	r := &rig{options: o}
	if r.lab, err = lab.New(dir); err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, r.lab.Close()) }()
	if err := r.start(ctx); err != nil {
		return nil, err
	}
	for _, m := range measures() {
		if !slices.Contains(o.names, m.name) {
			continue
		}
		fmt.Fprintln(os.Stderr, "measuring", m.name)
		if err := m.run(r, ctx); err != nil {
			return r.results, fmt.Errorf("%s: %w", m.name, err)
		}
	}
	return r.results, nil
}
