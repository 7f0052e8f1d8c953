package main

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"drover/internal/api"
	"drover/internal/lab"
	"drover/internal/lab/cluster"
)

func rolling(ctx context.Context, r *rig) ([]reading, error) {
	o, err := r.underLoad(0, 0, func() error {
		for _, n := range r.drover.nodes {
			if err := restart(ctx, n); err != nil {
				return err
			}
			if err := r.drover.settle(ctx); err != nil {
				return err
			}
		}
		return nil
	})
	return []reading{{"failed", len(o.Failures), 0}, {"gap_ms", ms(o.Gap()), noLimit}}, err
}

func restart(ctx context.Context, n *cluster.Node) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if _, err := n.CLI("drain", n.Name); err != nil {
		return err
	}
	if err := n.Stop(ctx); err != nil {
		return err
	}
	if err := n.Start(); err != nil {
		return err
	}
	if _, err := timeUntil(ctx, patience, func() (bool, error) { _, err := n.Status(); return err == nil, nil }); err != nil {
		return err
	}
	_, err := n.CLI("resume", n.Name)
	return err
}

func upgrade(ctx context.Context, r *rig) ([]reading, error) {
	o, err := r.underLoad(1000, 500*time.Millisecond, func() error {
		if err := install(r.binary, r.drover.nodes[0].Binary); err != nil { // the nodes share the file
			return err
		}
		for _, n := range r.drover.nodes {
			if _, err := n.CLI("upgrade"); err != nil {
				return err
			}
			if err := r.drover.settle(ctx); err != nil {
				return err
			}
		}
		return sleep(ctx, 2*time.Second)
	})
	return []reading{{"broken_of_1000", o.broken, 0}, {"failed", len(o.Failures), 0}, {"moves", o.moves(), 0}}, err
}

// reloads compares the holder's memory after 50 reloads, when the heap has found
// its size, with that after 200.
func reloads(ctx context.Context, r *rig) ([]reading, error) {
	holder, err := r.holder()
	if err != nil {
		return nil, err
	}
	var memory []int
	o, err := r.underLoad(1000, 500*time.Millisecond, func() error {
		for i := 1; i <= 200; i++ {
			if err := r.reload(ctx, r.drover.nodes[holder], i); err != nil {
				return fmt.Errorf("reload %d: %w", i, err)
			}
			if i == 50 || i == 200 {
				kib, err := anonymousKiB(r.nodes[holder])
				if err != nil {
					return err
				}
				memory = append(memory, kib)
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return []reading{
		{"broken_of_1000", o.broken, 0}, {"failed", len(o.Failures), 0}, {"moves", o.moves(), 0},
		{"memory_kib", memory[1], noLimit}, {"growth_percent", 100 * (memory[1] - memory[0]) / memory[0], 20},
	}, nil
}

// reload gives the backend the weight i, and waits until the holder shows it.
// Every fifth config is invalid.
func (r *rig) reload(ctx context.Context, holder *cluster.Node, i int) error {
	backend := r.web.IP().String() + ":8080"
	config := strings.Replace(r.drover.config, backend, fmt.Sprintf("{address: %q, weight: %d}", backend, i), 1)
	invalid := i%5 == 1
	if invalid {
		config += "no_such_key: true\n"
	}
	for _, n := range r.drover.nodes {
		if err := n.Reload(config); err != nil {
			return err
		}
	}
	if err := sleep(ctx, 100*time.Millisecond); err != nil || invalid {
		return err
	}
	took, err := timeUntil(ctx, patience, func() (bool, error) {
		status, err := holder.Status()
		return slices.ContainsFunc(status.Balancers, func(b api.Balancer) bool {
			return len(b.Backends) == 1 && b.Backends[0].Weight == i
		}), err
	})
	if took == patience {
		return fmt.Errorf("no effect in %s", patience)
	}
	return err
}

// anonymousKiB is the memory that the host's processes use, less mapped files.
func anonymousKiB(host *lab.Host) (total int, err error) {
	pids, err := host.PIDs()
	if err != nil {
		return 0, err
	}
	for _, pid := range pids {
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
		if err != nil {
			return 0, err
		}
		var kib int
		_, rest, _ := strings.Cut(string(status), "RssAnon:")
		if _, err := fmt.Sscan(rest, &kib); err != nil {
			return 0, fmt.Errorf("memory of process %d: %w", pid, err)
		}
		total += kib
	}
	if total == 0 {
		return 0, fmt.Errorf("nothing runs on %s", host)
	}
	return total, nil
}
