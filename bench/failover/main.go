// Command failover measures what clients go through when a cluster fails or is
// worked on: drover with its default settings, beside keepalived and HAProxy.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"drover/bench/internal/harness"
)

type options struct {
	binary    string
	runs      int
	compare   bool
	soak      time.Duration
	scenarios []scenario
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
		return errors.Join(err, results.print(os.Stdout), record(results.series))
	})
}

func parseFlags() (o options, err error) {
	flag.IntVar(&o.runs, "runs", 10, "runs of each fault; a soak runs once")
	flag.BoolVar(&o.compare, "compare", false, "also measure keepalived with HAProxy, in the faults")
	flag.DurationVar(&o.soak, "saturate-for", 10*time.Minute, "how long the scenario saturated lasts")
	flag.Usage = usage
	flag.Parse()
	names := flag.Args()
	if len(names) == 0 {
		names = []string{"faults"}
	}
	for _, name := range names {
		matching := slices.DeleteFunc(scenarios(), func(s scenario) bool { return s.name != name && s.group() != name })
		if len(matching) == 0 {
			return o, fmt.Errorf("no scenario is named %q; -help lists them", name)
		}
		o.scenarios = append(o.scenarios, matching...)
	}
	if o.runs < 1 {
		return o, errors.New("-runs must be at least 1")
	}
	return o, nil
}

func usage() {
	fmt.Fprint(os.Stderr, "Usage: failover [flags] [faults | soaks | SCENARIO]...\n\n")
	for _, s := range scenarios() {
		fmt.Fprintf(os.Stderr, "  %-7s %-18s %s\n", s.group(), s.name, s.about)
	}
	fmt.Fprintln(os.Stderr)
	flag.PrintDefaults()
}

func measureAll(ctx context.Context, dir string, o options) (results table, err error) {
	var failures []error
	for _, s := range o.scenarios {
		runs, systems := o.runs, []string{droverName}
		if s.soak {
			runs = 1
		} else if o.compare {
			systems = append(systems, keepalivedName)
		}
		// The systems take turns, so that both meet the same state of the machine.
		for run := 1; run <= runs; run++ {
			for _, system := range systems {
				if ctx.Err() != nil {
					return results, errors.New("interrupted")
				}
				label := fmt.Sprintf("%s, %s, run %d", s.name, system, run)
				readings, err := measure(ctx, dir, o, s, system)
				if err != nil {
					failures = append(failures, fmt.Errorf("%s: %w", label, err))
					fmt.Fprintf(os.Stderr, "%s: %v\n", label, err)
					continue
				}
				results.add(s.name, system, readings)
				fmt.Fprintf(os.Stderr, "%s: %s\n", label, strings.Trim(fmt.Sprint(readings), "[]"))
			}
		}
	}
	return results, errors.Join(failures...)
}

// measure runs one scenario once, in a new lab.
func measure(ctx context.Context, dir string, o options, s scenario, system string) (readings []reading, err error) {
	if dir, err = os.MkdirTemp(dir, ""); err != nil {
		return nil, err
	}
	r, err := newRig(dir, o)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, r.close()) }()
	r.fast, r.kernel = s.fast, s.kernel
	if err := r.start(ctx, system, s.onNodes); err != nil {
		return nil, err
	}
	return s.run(ctx, r)
}
