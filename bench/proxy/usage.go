package main

import (
	"fmt"
	"os"
	"runtime"
	"strings"
	"time"
)

// tick is the unit of the times in /proc.
const tick = 10 * time.Millisecond

var began = time.Now()

// machineCPU grows by the time that all cores work, for whomever. It goes by their
// idle time, which the kernel measures, where it only samples the rest.
func machineCPU() (time.Duration, error) {
	stat, err := os.ReadFile("/proc/stat")
	if err != nil {
		return 0, err
	}
	var user, nice, system, idle, waiting, irq, softirq, stolen time.Duration
	_, err = fmt.Sscanf(string(stat), "cpu %d %d %d %d %d %d %d %d", &user, &nice, &system, &idle, &waiting, &irq, &softirq, &stolen)
	cores := max(strings.Count(string(stat), "\ncpu"), runtime.NumCPU())
	return time.Duration(cores)*time.Since(began) - (idle+waiting+stolen)*tick, err
}

// sum adds up something over a system's processes.
func sum[T ~int64 | ~float64](s *system, of func(pid int) (T, error)) (total T, err error) {
	if s.pids == nil {
		return 0, nil
	}
	pids, err := s.pids()
	for _, pid := range pids {
		one, err := of(pid)
		if err != nil {
			return 0, err
		}
		total += one
	}
	return total, err
}

// cpuTime is what a process has used, in user and kernel mode.
func cpuTime(pid int) (time.Duration, error) {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return 0, err
	}
	var user, system time.Duration
	fields := strings.Fields(string(stat[strings.LastIndex(string(stat), ")"):]))
	_, err = fmt.Sscan(fields[12]+" "+fields[13], &user, &system)
	return (user + system) * tick, err
}

// memory is a field of a process's status, in MiB.
func memory(pid int, field string) (float64, error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut(string(status), field+":")
	var kib float64
	_, err = fmt.Sscan(rest, &kib)
	return kib / 1024, err
}
