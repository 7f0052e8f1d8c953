package lab

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Usage is what some processes take of the machine.
type Usage struct {
	Memory int64 // bytes, with shared pages divided among their users (PSS)
	CPU    time.Duration
}

// AllProcesses is the key of a host's total in its Usage.
const AllProcesses = "all"

// Usage returns what the host's processes use and have used, by their names.
func (h *Host) Usage() (map[string]Usage, error) {
	pids, err := h.PIDs()
	if err != nil {
		return nil, err
	}
	used := map[string]Usage{}
	for _, pid := range pids {
		name, nameErr := ProcessName(pid)
		memory, memoryErr := os.ReadFile(fmt.Sprintf("/proc/%d/smaps_rollup", pid))
		_, pss, _ := strings.Cut(string(memory), "\nPss:")
		var kB int64
		var clock unix.Timespec
		_, parseErr := fmt.Sscan(pss, &kB)
		clockErr := unix.ClockGettime(int32(^pid<<3|2), &clock) // clock_getcpuclockid(3)
		if err := errors.Join(nameErr, memoryErr, parseErr, clockErr); err != nil {
			return nil, err
		}
		for _, key := range []string{AllProcesses, name} {
			used[key] = Usage{used[key].Memory + kB*1024, used[key].CPU + time.Duration(clock.Nano())}
		}
	}
	return used, nil
}

// ProcessName is the name that ps shows for a process.
func ProcessName(pid int) (string, error) {
	name, err := os.ReadFile(fmt.Sprintf("/proc/%d/comm", pid))
	return strings.TrimSpace(string(name)), err
}
