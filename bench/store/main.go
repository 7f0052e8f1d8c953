// Command store runs the store's long trials on real processes, in sealed labs.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"time"

	"drover/bench/internal/harness"
	"drover/internal/lab"
)

type trial struct {
	name, about string
	runs        int
	run         func(context.Context, *rig) (result string, err error)
}

func trials() []trial {
	return []trial{
		{"cold-start", "five blank nodes start amid random delays, partitions and power cuts, and found one store", 50, coldStart},
		{"linearizable", "reads, writes and swaps under kills, pauses and partitions", 3, linearizable},
		{"pairs", "each of the ten pairs of five voters loses power, and writes go on", 1, pairs},
		{"quorum", "time from the start of the last of three blank nodes to a quorum", 10, quorum},
		{"idle", "memory and processor time of an idle node of three", 1, idle},
		{"slow-disk", "the leader's disk, then every disk, stalls for ten seconds; needs root and loop devices", 1, slowDisk},
		{"kube", "kube-apiserver, which must be in PATH, uses the store while its leader dies", 1, kube},
		{"import", "100,000 keys of 5 kB are imported into three nodes under writes, and exported", 1, largeImport},
	}
}

func main() {
	runs := flag.Int("runs", 0, "how often to run the trial; 0 is its default")
	seed := flag.Uint64("seed", 1, "of the first run; each further run takes the next")
	flag.Usage = func() {
		fmt.Fprint(os.Stderr, "Usage: store [flags] TRIAL\n\n")
		for _, t := range trials() {
			fmt.Fprintf(os.Stderr, "  %-13s %s (runs: %d)\n", t.name, t.about, t.runs)
		}
		fmt.Fprintln(os.Stderr)
		flag.PrintDefaults()
	}
	flag.Parse()
	i := slices.IndexFunc(trials(), func(t trial) bool { return t.name == flag.Arg(0) })
	if i < 0 || flag.NArg() != 1 || *runs < 0 {
		flag.Usage()
		os.Exit(2)
	}
	harness.Main(func(ctx context.Context, env harness.Env) (failed error) {
		t := trials()[i]
		for run := range uint64(cmp.Or(*runs, t.runs)) {
			result, err := runOnce(ctx, t, env, *seed+run)
			if err != nil {
				result, failed = "FAILED: "+err.Error(), errors.New("a run failed")
			}
			fmt.Printf("%s, seed %d: %s\n", t.name, *seed+run, result)
			if ctx.Err() != nil {
				break
			}
		}
		return failed
	})
}

func runOnce(ctx context.Context, t trial, env harness.Env, seed uint64) (result string, err error) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	r := &rig{Rand: rand.New(rand.NewPCG(seed, 0)), binary: env.Drover}
	dir := filepath.Join(env.Dir, fmt.Sprint(seed))
	if r.Lab, err = lab.New(dir); err != nil {
		return "", err
	}
	result, err = t.run(ctx, r)
	r.Close()
	if err == nil {
		err = os.RemoveAll(dir)
	}
	return result, err
}
