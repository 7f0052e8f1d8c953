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
	"strings"

	"drover/bench/internal/harness"
	"drover/internal/lab/torture"
)

func main() {
	torture.ActAsReplica()
	o := torture.Options{Log: os.Stdout}
	flag.Uint64Var(&o.Seed, "seed", 1, "of the first cluster; each further one takes the next")
	flag.IntVar(&o.Faults, "faults", 50, "faults in each cluster")
	flag.Float64Var(&o.Slack, "slack", 1, "multiplies drover's election timeouts and every bound, for a busy machine")
	clusters := flag.Int("clusters", 1, "how many clusters to torture, one after another")
	only := flag.String("only", "", "faults to choose from, with commas between them: "+strings.Join(torture.FaultNames(), ", "))
	flag.Parse()
	if *only != "" {
		o.Only = strings.Split(*only, ",")
	}
	if flag.NArg() > 0 || o.Faults < 1 || o.Slack < 1 || *clusters < 1 {
		harness.Misused(errors.New("it takes no arguments, and no number below 1"))
	}
	harness.Main(func(ctx context.Context, env harness.Env) error {
		var (
			record   torture.Record
			failures []error
		)
		for o.Drover = env.Drover; *clusters > 0 && ctx.Err() == nil; *clusters, o.Seed = *clusters-1, o.Seed+1 {
			o.Dir = filepath.Join(env.Dir, fmt.Sprint(o.Seed))
			more, err := torture.Run(ctx, o)
			record = append(record, more...)
			if err != nil {
				fmt.Println(err)
				failures = append(failures, fmt.Errorf("seed %d failed", o.Seed))
			}
		}
		return errors.Join(append(failures, record.Print(os.Stdout))...)
	})
}
