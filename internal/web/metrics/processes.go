package metrics

import (
	"maps"
	"slices"
	"strings"

	"github.com/prometheus/procfs"
)

// Process is one of a node's processes.
type Process struct {
	Role          string // keeper, worker, store, kube or web
	CPUSeconds    float64
	ResidentBytes int
	OpenFiles     int
	MaxFiles      uint64
}

// Family describes a keeper and its children, as far as /proc tells. Of the
// workers that an upgrade leaves, it takes the newest.
func Family(keeper int) []Process {
	all, _ := procfs.AllProcs() // without /proc there are no such metrics
	found, started := map[string]Process{}, map[string]uint64{}
	for _, proc := range all {
		stat, err := proc.Stat()
		role := strings.TrimPrefix(stat.Comm, "drover-")
		switch {
		case err != nil:
			continue
		case proc.PID == keeper:
			role = "keeper"
		case stat.PPID != keeper || !slices.Contains([]string{"worker", "store", "kube", "web"}, role) || stat.Starttime < started[role]:
			continue
		}
		open, _ := proc.FileDescriptorsLen() // it may just have ended
		limits, _ := proc.Limits()
		found[role], started[role] = Process{role, stat.CPUTime(), stat.ResidentMemory(), open, limits.OpenFiles}, stat.Starttime
	}
	return slices.Collect(maps.Values(found))
}
