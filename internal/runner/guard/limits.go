package guard

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"drover/internal/config"
	"drover/internal/runner/cgroup"
)

var resourceOf = map[config.Limit]int{
	config.LimitFiles: unix.RLIMIT_NOFILE, config.LimitProcesses: unix.RLIMIT_NPROC, config.LimitLockedMemory: unix.RLIMIT_MEMLOCK,
	config.LimitStack: unix.RLIMIT_STACK, config.LimitCore: unix.RLIMIT_CORE,
}

// Unenforced says which of a replica's `resources` and `limits` this machine cannot set.
// It tries them on a control group, so the Launch must not be one that runs.
func (l *Launch) Unenforced() string {
	_, lowered := l.limits()
	if l.Workload.Image != "" {
		return sayAll(cgroup.Find().Lacks(l.Workload.Resources), lowered)
	}
	tree := cgroup.Find()
	defer tree.Remove(l.name())
	_, unlimited := tree.Make(l.name(), l.Workload.Resources)
	return sayAll(unlimited, lowered)
}

// limits returns the nearest to the replica's `limits` that this machine allows, and says which those are not.
func (l *Launch) limits() (config.ProcessLimits, error) {
	allowed := config.ProcessLimits{}
	var problems []error
	for _, limit := range slices.Sorted(maps.Keys(l.Workload.Limits)) {
		wanted := l.Workload.Limits[limit]
		most, why := l.ceiling(limit)
		allowed[limit] = min(wanted, most)
		if wanted > most {
			problems = append(problems, fmt.Errorf("its %s is %d, not %s: %s", limit, most, config.FormatLimit(wanted), why))
		}
	}
	if l.Workload.Image != "" && len(allowed) > 0 && !l.mayRaiseLimits() {
		// Given any limit, Podman drops its configured ones, and asks for the highest of these two.
		for _, limit := range []config.Limit{config.LimitFiles, config.LimitProcesses} {
			if _, given := allowed[limit]; !given {
				allowed[limit], _ = l.ceiling(limit)
			}
		}
	}
	return allowed, errors.Join(problems...)
}

func (l *Launch) ceiling(limit config.Limit) (most int64, why string) {
	var own unix.Rlimit
	if !l.mayRaiseLimits() && unix.Getrlimit(resourceOf[limit], &own) == nil {
		return int64(min(own.Max, config.Unlimited)), "that is drover's own hard limit, and it lacks CAP_SYS_RESOURCE to raise it"
	}
	if limit == config.LimitFiles {
		text, _ := os.ReadFile("/proc/sys/fs/nr_open") // without it, the start tells
		if most, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64); err == nil {
			return most, "the sysctl fs.nr_open allows no more"
		}
	}
	return config.Unlimited, ""
}

// mayRaiseLimits takes CAP_SYS_RESOURCE outside any user namespace. An engine is root's,
// whoever runs drover, so it has the capability unless the machine withholds it.
func (l *Launch) mayRaiseLimits() bool {
	users, err := os.ReadFile("/proc/self/uid_map")
	if err == nil && !slices.Equal(strings.Fields(string(users)), []string{"0", "0", "4294967295"}) {
		return false
	}
	bounded, _ := unix.PrctlRetInt(unix.PR_CAPBSET_READ, unix.CAP_SYS_RESOURCE, 0, 0, 0) // fails only for an unknown one
	return bounded == 1 && (l.Workload.Image != "" || os.Geteuid() == 0)
}

// takeLimits puts the guard under the replica's limits, which a process then has from its
// first instruction. A guard serves one version, so they never have to be undone.
func (l *Launch) takeLimits() error {
	limits, problems := l.limits()
	for limit, amount := range limits {
		value := uint64(amount)
		if amount == config.Unlimited {
			value = unix.RLIM_INFINITY
		}
		if err := syscall.Setrlimit(resourceOf[limit], &syscall.Rlimit{Cur: value, Max: value}); err != nil {
			problems = errors.Join(problems, fmt.Errorf("its %s is not set: %w", limit, err))
		}
	}
	return problems
}
