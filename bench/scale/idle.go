package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"drover/bench/internal/harness"
	"drover/internal/lab/cluster"
)

// counters count the IP bytes that a node sends to other nodes from or to
// drover's own ports. Each rule is one of flows.
const counters = `table inet count {
  chain out {
    type filter hook output priority 0; oifname "lo" accept
    udp dport 7640 counter accept
    meta l4proto {tcp, udp} th dport 7641-7644 counter accept
    meta l4proto {tcp, udp} th sport 7641-7644 counter accept
  }
}`

var flows = []string{"heartbeats, kB/s", "gossip and store, kB/s", "gossip and store, kB/s"}

// A sample is one node's counts, by what they are of.
type sample map[string]float64

// idle prints what a node costs while nothing happens.
func (r *rig) idle(ctx context.Context) error {
	for _, n := range r.members {
		if _, err := n.Run(exec.Command("nft", counters)); err != nil {
			return err
		}
	}
	if err := sleep(ctx, 15*time.Second); err != nil {
		return err
	}
	var (
		before  []sample
		began   []time.Time
		results harness.Results
	)
	for _, n := range r.members {
		counts, _, err := read(n)
		if err != nil {
			return err
		}
		before, began = append(before, counts), append(began, time.Now())
	}
	if err := sleep(ctx, r.idleFor); err != nil {
		return err
	}
	for i, n := range r.members {
		counts, levels, err := read(n)
		if err != nil {
			return err
		}
		for name, count := range counts {
			results.Add(name, "", (count-before[i][name])/time.Since(began[i]).Seconds())
		}
		for name, level := range levels {
			results.Add(name, "", level)
		}
	}
	slices.SortFunc(results, func(a, b harness.Series) int { return strings.Compare(a.Measure, b.Measure) })
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "an idle node\tmedian\tmost")
	for _, s := range results {
		fmt.Fprintf(table, "%s\t%.1f\t%.1f\n", s.Measure, harness.Median(s.Values), slices.Max(s.Values))
	}
	return table.Flush()
}

// read returns what only rises, and what stands at a level.
func read(n *cluster.Node) (counts, levels sample, err error) {
	counts, levels = sample{}, sample{}
	usage, err := n.Usage()
	if err != nil {
		return nil, nil, err
	}
	for name, u := range usage {
		counts["CPU of "+name+", % of a core"], levels["memory of "+name+", MB"] = 100*u.CPU.Seconds(), float64(u.Memory)/1e6
	}
	rules, err := n.Run(exec.Command("nft", "list", "table", "inet", "count"))
	for i, rest := range strings.Split(rules, " bytes ")[1:] {
		var bytes float64
		if _, err := fmt.Sscan(rest, &bytes); err != nil {
			return nil, nil, err
		}
		counts[flows[i]] += bytes / 1000
	}
	return counts, levels, err
}
