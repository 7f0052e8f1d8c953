package metrics

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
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

// Family describes the keeper, which calls it, and its children, as far as /proc tells. Of
// the workers that an upgrade leaves, it takes the newest.
func Family() []Process {
	keeper := os.Getpid()
	found, started := map[string]Process{}, map[string]uint64{}
	for _, proc := range relatives(keeper) {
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

// relatives returns a process and at least its children. It spares the keeper a walk
// through all of /proc where the kernel lists those.
func relatives(pid int) (found procfs.Procs) {
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", pid)) // the pattern is well formed
	if len(lists) == 0 {
		found, _ = procfs.AllProcs() // without /proc there are no such metrics
		return found
	}
	pids := []string{strconv.Itoa(pid)}
	for _, list := range lists {
		children, _ := os.ReadFile(list) // the thread may just have ended
		pids = append(pids, strings.Fields(string(children))...)
	}
	for _, text := range pids {
		pid, _ := strconv.Atoi(text)
		if proc, err := procfs.NewProc(pid); err == nil {
			found = append(found, proc)
		}
	}
	return found
}
