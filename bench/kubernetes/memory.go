package main

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"drover/internal/lab/podlab"
)

const restFor = time.Minute

// residentScript prints each process's program, and its resident KiB: its own, and those that it maps from files.
const residentScript = `for p in /proc/[0-9]*; do
	program=$(readlink "$p/exe") || continue
	awk -v name="${program##*/}" '/^RssAnon/ {own = $2} /^RssFile/ {print name, own, $2}' "$p/status" || true
done`

// resident is the memory of all processes of one program, in KiB. They share what they map.
type resident struct{ own, mapped int }

// reportMemory lets the cluster come to rest, and prints what each machine's programs take.
func reportMemory(ctx context.Context, l *podlab.Lab) error {
	time.Sleep(restFor)
	for _, m := range l.Machines {
		programs, err := residentOn(ctx, m)
		if err != nil {
			return err
		}
		var total resident
		for _, name := range slices.Sorted(maps.Keys(programs)) {
			r := programs[name]
			total = resident{total.own + r.own, total.mapped + r.mapped}
			if r.own >= 1<<10 {
				fmt.Printf("memory: %s: %-24s %4d MiB of its own, and %4d MiB of mapped files\n", m, name, r.own>>10, r.mapped>>10)
			}
		}
		fmt.Printf("memory: %s: %-24s %4d MiB of its own, and %4d MiB of mapped files\n", m, "all", total.own>>10, total.mapped>>10)
	}
	return nil
}

func residentOn(ctx context.Context, m *podlab.Machine) (map[string]resident, error) {
	listing, err := m.Shell(ctx, residentScript)
	if err != nil {
		return nil, err
	}
	programs := map[string]resident{}
	for line := range strings.Lines(listing) {
		var name string
		var r resident
		if _, err := fmt.Sscan(line, &name, &r.own, &r.mapped); err != nil {
			return nil, fmt.Errorf("%q: %w", line, err)
		}
		programs[name] = resident{programs[name].own + r.own, max(programs[name].mapped, r.mapped)}
	}
	return programs, nil
}
