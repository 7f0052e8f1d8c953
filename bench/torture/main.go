// Command torture puts a cluster of five nodes through random faults, and checks
// after each that nothing was lost, broken or left behind.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"drover/bench/internal/harness"
	"drover/internal/lab/torture"
)

func main() {
	torture.ActAsReplica()
	o := torture.Options{Log: os.Stdout}
	flag.Uint64Var(&o.Seed, "seed", 1, "of the first cluster; each further one takes the next")
	flag.IntVar(&o.Faults, "faults", 50, "faults in each cluster")
	flag.Float64Var(&o.Slack, "slack", 1, "multiplies drover's election timeouts and every bound, for a busy machine")
	clusters := flag.Int("clusters", 1, "how many clusters to torture")
	parallel := flag.Int("parallel", 1, "how many of them at a time; more than one needs slack")
	only := flag.String("only", "", "faults to choose from, with commas between them: "+strings.Join(torture.FaultNames(), ", "))
	flag.Parse()
	if *only != "" {
		o.Only = strings.Split(*only, ",")
	}
	if flag.NArg() > 0 || o.Faults < 1 || o.Slack < 1 || *clusters < 1 || *parallel < 1 {
		harness.Misused(errors.New("it takes no arguments, and no number below 1"))
	}
	harness.Main(func(ctx context.Context, env harness.Env) error {
		o.Drover, o.Dir = env.Drover, env.Dir
		return tortureAll(ctx, o, *clusters, *parallel)
	})
}

// tortureAll prints each cluster's failures as it ends, and then one table for all.
func tortureAll(ctx context.Context, first torture.Options, clusters, parallel int) error {
	var running sync.WaitGroup
	records, failures := make([]torture.Record, clusters), make([]error, clusters)
	places := make(chan struct{}, parallel)
	for i := range clusters {
		places <- struct{}{}
		if ctx.Err() != nil {
			break
		}
		o := first
		o.Seed += uint64(i)
		o.Dir = filepath.Join(first.Dir, fmt.Sprint(o.Seed))
		running.Go(func() {
			defer func() { <-places }()
			var err error
			if records[i], err = torture.Run(ctx, o); err != nil {
				fmt.Println(err)
				failures[i] = fmt.Errorf("seed %d failed", o.Seed)
			}
		})
	}
	running.Wait()
	return errors.Join(append(failures, slices.Concat(records...).Print(os.Stdout))...)
}
