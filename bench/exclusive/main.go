// Command exclusive deals faults to the holder of an exclusive address, and prints the outages.
// It fails on an overlap, a connection that lives on, a fencing number that does not rise, or a long outage.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"drover/bench/internal/harness"
	"drover/internal/lab"
	"drover/internal/lab/exclusive"
	"drover/internal/lease"
)

// powerCutLimit is the longest outage that a power cut may cause.
const powerCutLimit = 3 * time.Second

func main() {
	rounds := flag.Int("rounds", 5, "how often to deal each fault")
	only := flag.String("only", strings.Join(exclusive.Faults(), ","), "the faults, with commas between them")
	flag.Parse()
	if flag.NArg() > 0 || *rounds < 1 {
		harness.Misused(errors.New("it takes no arguments, and at least one round"))
	}
	harness.Main(func(ctx context.Context, env harness.Env) error {
		l, err := lab.New(env.Dir)
		if err != nil {
			return err
		}
		defer l.Close()
		trial, err := exclusive.Start(l, env.Drover)
		if err != nil {
			return err
		}
		defer trial.Close()
		return measure(ctx, trial, strings.Split(*only, ","), *rounds)
	})
}

func measure(ctx context.Context, trial *exclusive.Trial, faults []string, rounds int) (missed error) {
	fmt.Printf("%-18s %5s %10s %9s\n", "FAULT", "RUNS", "MEDIAN_MS", "WORST_MS")
	for _, fault := range faults {
		var outages []float64
		for range rounds {
			// A node that has just started has no vote yet. The rest spreads the faults over the timers' phases.
			rest := lease.Wait(lease.AddressLength) + rand.N(time.Second)
			outage, err := trial.Deal(ctx, fault, rest)
			if err != nil {
				return fmt.Errorf("%s: %w", fault, err)
			}
			if strings.HasPrefix(fault, "power-cut") && outage > powerCutLimit {
				missed = errors.Join(missed, fmt.Errorf("%s: no answer for %s", fault, outage))
			}
			outages = append(outages, float64(outage.Milliseconds()))
		}
		fmt.Printf("%-18s %5d %10.0f %9.0f\n", fault, rounds, harness.Median(outages), slices.Max(outages))
	}
	return missed
}
