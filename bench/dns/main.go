// Command dns measures drover's name server beside BIND, with dnsperf, in a
// sealed lab: each server on the first core, and dnsperf on the second.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"strconv"
	"text/tabwriter"
	"time"

	"drover/bench/internal/harness"
)

// The limits that drover must meet.
const (
	leastRatio  = 1.5 // of its queries a second to BIND's
	longestLoad = 2 * time.Second
)

type options struct {
	binary  string
	runs    int
	seconds int
	window  int
	bridge  bool
	records []int
}

func main() {
	var o options
	record := harness.Recorder()
	flag.IntVar(&o.runs, "runs", 3, "runs of each server with each zone")
	flag.IntVar(&o.seconds, "seconds", 5, "the length of a run")
	flag.IntVar(&o.window, "window", 100, "how many queries dnsperf keeps outstanding")
	flag.BoolVar(&o.bridge, "bridge", false, "ask from another host, through the lab's switch, which both cores must then run too")
	flag.Func("records", "the zone's size; may be repeated (default 100 and 100000)", func(text string) error {
		n, err := strconv.Atoi(text)
		if err != nil || n < 1 {
			return errors.New("expected a number from 1")
		}
		o.records = append(o.records, n)
		return nil
	})
	flag.Parse()
	if o.records == nil {
		o.records = []int{100, 100_000}
	}
	if o.runs < 1 || o.seconds < 1 {
		harness.Misused(errors.New("-runs and -seconds must be at least 1"))
	}
	harness.Main(func(ctx context.Context, env harness.Env) error {
		var results harness.Results
		o.binary = env.Drover
		err := compare(ctx, env.Dir, o, &results)
		return errors.Join(err, record(results))
	})
}

func compare(ctx context.Context, dir string, o options, results *harness.Results) error {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "records\tserver\tqueries/s\tlost\tCPU µs/query\tstart to first answer, ms\tMiB")
	var misses []error
	for _, records := range o.records {
		readings := map[server][]reading{}
		// The servers take turns, so that both meet the same state of the machine.
		for range o.runs {
			for _, s := range []server{drover, bind} {
				r, err := measure(ctx, dir, o, s, records)
				if err != nil {
					return fmt.Errorf("%s: %w", s, err)
				}
				fmt.Fprintf(os.Stderr, "%d records, %s: %+v\n", records, s, r)
				readings[s] = append(readings[s], r)
				results.Add(fmt.Sprint("dns-", records), string(s), r.rate)
			}
		}
		ours, theirs := medians(readings[drover]), medians(readings[bind])
		for i, r := range []reading{ours, theirs} {
			fmt.Fprintf(table, "%d\t%s\t%.0f\t%.0f\t%.1f\t%.0f\t%.0f\n", records, []server{drover, bind}[i], r.rate, r.lost, r.micros, r.startMillis, r.mebibytes)
		}
		fmt.Fprintf(table, "%d\tratio\t%.2f\t\t%.2f\t\t\n", records, ours.rate/theirs.rate, ours.micros/theirs.micros)
		if ours.rate < leastRatio*theirs.rate {
			misses = append(misses, fmt.Errorf("with %d records, drover is not %v times as fast as BIND", records, leastRatio))
		}
		if ours.startMillis > float64(longestLoad.Milliseconds()) {
			misses = append(misses, fmt.Errorf("%d records take longer than %s to load", records, longestLoad))
		}
	}
	return errors.Join(append(misses, table.Flush())...)
}

func medians(all []reading) reading {
	of := func(field func(reading) float64) float64 {
		var values []float64
		for _, r := range all {
			values = append(values, field(r))
		}
		return harness.Median(values)
	}
	return reading{
		rate:        of(func(r reading) float64 { return r.rate }),
		lost:        of(func(r reading) float64 { return r.lost }),
		micros:      of(func(r reading) float64 { return r.micros }),
		startMillis: of(func(r reading) float64 { return r.startMillis }),
		mebibytes:   of(func(r reading) float64 { return r.mebibytes }),
	}
}
