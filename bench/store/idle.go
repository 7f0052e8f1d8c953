package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"drover/internal/lab/cluster"
	"drover/internal/lab/traffic"
)

func idle(ctx context.Context, r *rig) (string, error) {
	const settle, window = 15 * time.Second, time.Minute
	if err := r.install(3, false, serving); err != nil {
		return "", err
	}
	// Nodes that ran one file would share its pages, and each count a third.
	program, err := os.ReadFile(r.binary)
	for _, n := range r.nodes {
		n.Binary = n.Dir() + "/drover"
		err = errors.Join(err, os.WriteFile(n.Binary, program, 0o700))
	}
	backend, failed := traffic.Serve(r.client, ":8080")
	if err := errors.Join(err, failed); err != nil {
		return "", err
	}
	defer backend.Close()
	status, err := r.whole(ctx)
	if err != nil {
		return "", err
	}
	time.Sleep(settle)
	before := make([]map[string]usage, len(r.nodes))
	for i, n := range r.nodes {
		if before[i], err = measure(n); err != nil {
			return "", err
		}
	}
	time.Sleep(window)
	result := "led by " + status.Store.Leader
	for i, n := range r.nodes {
		after, err := measure(n)
		if err != nil {
			return "", err
		}
		result += "\n  " + n.Name
		for _, name := range []string{"all", "drover", "drover-worker", "drover-store"} {
			result += fmt.Sprintf("  %s %.0f MB %.2f%%", name, float64(after[name].pss)/1e6, 100*(after[name].cpu-before[i][name].cpu).Seconds()/window.Seconds())
		}
	}
	return result, nil
}

type usage struct {
	pss int64
	cpu time.Duration
}

// measure returns what a node's processes have used, by name and as "all".
func measure(n *cluster.Node) (map[string]usage, error) {
	pids, err := n.PIDs()
	if err != nil {
		return nil, err
	}
	used := map[string]usage{}
	for _, pid := range pids {
		name, nameErr := os.ReadFile(fmt.Sprintf("/proc/%d/comm", pid))
		memory, memoryErr := os.ReadFile(fmt.Sprintf("/proc/%d/smaps_rollup", pid))
		_, pss, _ := strings.Cut(string(memory), "\nPss:")
		var kB int64
		var clock unix.Timespec
		_, parseErr := fmt.Sscan(pss, &kB)
		clockErr := unix.ClockGettime(int32(^pid<<3|2), &clock) // clock_getcpuclockid(3)
		if err := errors.Join(nameErr, memoryErr, parseErr, clockErr); err != nil {
			return nil, err
		}
		for _, key := range []string{"all", strings.TrimSpace(string(name))} {
			used[key] = usage{used[key].pss + kB*1024, used[key].cpu + time.Duration(clock.Nano())}
		}
	}
	return used, nil
}
