package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A rate is requests a second, as wrk makes them.
type rate struct {
	name, scheme string
	port         uint16
	closing      bool // each request has a connection of its own
}

func rates() []rate {
	return []rate{
		{"tcp", "http", tcpPort, false},
		{"http", "http", httpPort, false},
		{"https", "https", tlsPort, false},
		{"tcp-new", "http", tcpPort, true},
		{"http-new", "http", httpPort, true},
	}
}

// series is the runs of one proxy.
type series struct{ perSecond, cpuMicros []float64 }

func (r *rig) compare(ctx context.Context, rates []rate) error {
	worker, err := r.worker()
	if err != nil || len(rates) == 0 {
		return err
	}
	fmt.Println("| Measure | drover, requests/s | HAProxy, requests/s | Ratio | CPU a request, drover | HAProxy |\n|---|---|---|---|---|---|")
	for _, rate := range rates {
		var drover, haproxy series
		var ratios []float64
		// The proxies take turns, so that both meet the same state of the machine.
		for run := range r.runs {
			if err := r.load(ctx, rate, droverBase, worker, &drover); err != nil {
				return fmt.Errorf("%s, drover: %w", rate.name, err)
			}
			if err := r.load(ctx, rate, haproxyBase, r.haproxy.PID(), &haproxy); err != nil {
				return fmt.Errorf("%s, HAProxy: %w", rate.name, err)
			}
			ratios = append(ratios, drover.perSecond[run]/haproxy.perSecond[run])
		}
		fmt.Printf("| %s | %.0f | %.0f | %.2f (%.2f to %.2f) | %.1f µs | %.1f µs |\n", rate.name,
			median(drover.perSecond), median(haproxy.perSecond), median(ratios), slices.Min(ratios), slices.Max(ratios),
			median(drover.cpuMicros), median(haproxy.cpuMicros))
	}
	return nil
}

var wrkResult = regexp.MustCompile(`(?s)(\d+) requests in .*Requests/sec:\s+([\d.]+)`)

func (r *rig) load(ctx context.Context, rate rate, base uint16, pid int, into *series) error {
	args := []string{"-t1", fmt.Sprint("-c", r.connections), fmt.Sprintf("-d%ds", r.length/time.Second), r.url(rate.scheme, base+rate.port)}
	if rate.closing {
		args = append(args, "-H", "Connection: close")
	}
	before, err := cpuTime(pid)
	if err != nil {
		return err
	}
	out, err := r.client.Run(exec.CommandContext(ctx, "wrk", args...))
	if err != nil {
		return err
	}
	after, err := cpuTime(pid)
	if err != nil {
		return err
	}
	match := wrkResult.FindStringSubmatch(out)
	if match == nil || strings.Contains(out, "Non-2xx") || strings.Contains(out, "Socket errors") {
		return fmt.Errorf("requests failed:\n%s", out)
	}
	count, _ := strconv.ParseFloat(match[1], 64) // both have matched digits
	perSecond, _ := strconv.ParseFloat(match[2], 64)
	into.perSecond = append(into.perSecond, perSecond)
	into.cpuMicros = append(into.cpuMicros, float64((after-before).Microseconds())/count)
	return nil
}

// cpuTime is what a process has used, in user and kernel mode.
func cpuTime(pid int) (time.Duration, error) {
	const tick = 10 * time.Millisecond
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return 0, err
	}
	var user, system time.Duration
	fields := strings.Fields(string(stat[strings.LastIndex(string(stat), ")"):]))
	_, err = fmt.Sscan(fields[12]+" "+fields[13], &user, &system)
	return (user + system) * tick, err
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[len(sorted)/2] + sorted[(len(sorted)-1)/2]) / 2
}
