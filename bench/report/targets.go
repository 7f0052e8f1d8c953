package main

import (
	"errors"
	"fmt"
	"slices"

	"drover/bench/internal/harness"
)

// A target holds one system's series against a peer's.
type target struct {
	title, measure string
	ours, peer     string
	goal           goal
}

type goal struct {
	text       string
	moreIsBest bool
	met        func(ours, ratios []float64) bool
}

func atLeast(ratio float64) goal {
	return goal{fmt.Sprint("ratio at least ", ratio), true, func(_, ratios []float64) bool { return harness.Median(ratios) >= ratio }}
}

func atMost(ratio float64) goal {
	return goal{fmt.Sprint("ratio at most ", ratio), false, func(_, ratios []float64) bool { return harness.Median(ratios) <= ratio }}
}

func within(median, worst float64) goal {
	text := fmt.Sprintf("median at most %g, worst %g", median, worst)
	if median == worst {
		text = fmt.Sprint("at most ", worst)
	}
	return goal{text, false, func(ours, _ []float64) bool { return harness.Median(ours) <= median && slices.Max(ours) <= worst }}
}

// The systems, as the benchmarks name them.
const (
	drover     = "drover"
	kernel     = "drover-kernel"
	haproxy    = "haproxy"
	nginx      = "nginx"
	keepalived = "keepalived+haproxy"
	bind       = "BIND"
)

func targets() []target {
	return []target{
		{"Outage on power-off, defaults, ms", "power-off/gap_ms", drover, keepalived, within(150, 250)},
		{"Outage with a 10 ms heartbeat, ms", "power-off-fast/gap_ms", drover, keepalived, within(50, 50)},
		{"Kernel path: of 20 connections, lost on power-off", "power-off-kernel/lost_of_20", drover, keepalived, within(0, 0)},
		{"TCP, keep-alive, requests/s", "tcp/requests_per_s", drover, haproxy, atLeast(1)},
		{"HTTP/1.1, keep-alive, requests/s", "http/requests_per_s", drover, haproxy, atLeast(1)},
		{"Bulk TCP, MiB/s", "bulk/mib_per_s", drover, haproxy, atLeast(1)},
		{"TCP, new connections/s", "tcp-new/requests_per_s", drover, haproxy, atLeast(0.9)},
		{"HTTP, new connections/s", "http-new/requests_per_s", drover, haproxy, atLeast(0.9)},
		{"TLS, requests/s", "https/requests_per_s", drover, haproxy, atLeast(0.9)},
		{"TCP, p99 latency, µs", "tcp/p99_us", drover, haproxy, atMost(1.2)},
		{"HTTP, p99 latency, µs", "http/p99_us", drover, haproxy, atMost(1.2)},
		{"TCP, 9,000 idle connections, MiB", "tcp/idle_9000_mib", drover, haproxy, atMost(1.5)},
		{"HTTP, 9,000 idle connections, MiB", "http/idle_9000_mib", drover, haproxy, atMost(1.5)},
		{"TCP, added CPU a request, µs", "tcp/added_cpu_us", drover, haproxy, goal{}},
		{"Kernel path: added CPU a request, µs", "tcp/added_cpu_us", kernel, haproxy, atMost(0.4)},
		{"DNS, 100 records, queries/s", "dns-100", drover, bind, atLeast(1.5)},
		{"DNS, 100,000 records, queries/s", "dns-100000", drover, bind, atLeast(1.5)},
	}
}

// A row is a target with its readings. Each ratio is of two runs of one round.
type row struct {
	target
	mine, theirs, ofNginx, ratios []float64
	met                           bool
}

func (t target) judge(results harness.Results) (row, error) {
	r := row{target: t, mine: results.Of(t.measure, t.ours), theirs: results.Of(t.measure, t.peer), ofNginx: results.Of(t.measure, nginx)}
	for i := range min(len(r.mine), len(r.theirs)) {
		if r.theirs[i] > 0 {
			r.ratios = append(r.ratios, r.mine[i]/r.theirs[i])
		}
	}
	if len(r.ratios) == 0 {
		return r, errors.New("it has not been measured")
	}
	r.met = t.goal.met == nil || t.goal.met(r.mine, r.ratios)
	return r, nil
}
