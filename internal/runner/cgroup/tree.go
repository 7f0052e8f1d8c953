// Package cgroup limits the cpu and memory of a process and all that it starts,
// with control groups of either version.
package cgroup

import (
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"drover/internal/config"
)

// The controllers that drover uses.
const (
	cpu    = "cpu"
	memory = "memory"
)

// hierarchy is where one controller is mounted.
type hierarchy struct {
	v2        bool
	root, own string // folders: the mount, and this process's group
}

// Tree is the hierarchies of a machine, by controller.
type Tree map[string]hierarchy

// Find looks at this process's mounts. Controllers that it lacks are left out.
func Find() Tree { return parse(read("/proc/self/mountinfo"), read("/proc/self/cgroup")) }

func read(path ...string) string {
	data, _ := os.ReadFile(filepath.Join(path...)) // which files exist depends on the kernel
	return strings.TrimSpace(string(data))
}

// parse reads the formats of proc_pid_mountinfo(5) and cgroups(7).
func parse(mounts, groups string) Tree {
	own := map[string]string{} // by controller; "" is version 2
	for line := range strings.Lines(groups) {
		if fields := strings.SplitN(strings.TrimSpace(line), ":", 3); len(fields) == 3 {
			for controller := range strings.SplitSeq(fields[1], ",") {
				own[controller] = fields[2]
			}
		}
	}
	tree := Tree{}
	for line := range strings.Lines(mounts) {
		before, after, _ := strings.Cut(line, " - ")
		mount, system := strings.Fields(before), strings.Fields(after)
		if len(mount) < 5 || len(system) < 3 || system[0] != "cgroup" && system[0] != "cgroup2" {
			continue
		}
		h := hierarchy{v2: system[0] == "cgroup2", root: mount[4]}
		for _, controller := range []string{cpu, memory} {
			offered, group := strings.Split(system[2], ","), own[controller]
			if h.v2 {
				offered, group = strings.Fields(read(h.root, "cgroup.controllers")), own[""]
			}
			inside, err := filepath.Rel(mount[3], group)
			if _, known := tree[controller]; !known && err == nil && filepath.IsLocal(inside) && slices.Contains(offered, controller) {
				h.own = filepath.Join(h.root, inside)
				tree[controller] = h
			}
		}
	}
	return tree
}

// Capacity is the machine's cores and memory, within the limits on this process.
func (t Tree) Capacity() config.Resources {
	have := config.Resources{MilliCPU: int64(runtime.NumCPU()) * 1000}
	var info unix.Sysinfo_t
	if unix.Sysinfo(&info) == nil {
		have.Memory = int64(info.Totalram) * int64(info.Unit)
	}
	for _, dir := range t[memory].upwards() {
		if limit := number(read(dir, "memory.max") + read(dir, "memory.limit_in_bytes")); limit > 0 {
			have.Memory = min(have.Memory, limit)
		}
	}
	for _, dir := range t[cpu].upwards() {
		quota, per := read(dir, "cpu.cfs_quota_us"), read(dir, "cpu.cfs_period_us")
		if t[cpu].v2 {
			quota, per, _ = strings.Cut(read(dir, "cpu.max"), " ")
		}
		if number(quota) > 0 && number(per) > 0 {
			have.MilliCPU = min(have.MilliCPU, number(quota)*1000/number(per))
		}
	}
	return have
}

// upwards lists this process's group and those that it is in.
func (h hierarchy) upwards() (dirs []string) {
	for dir := h.own; len(dir) > 1 && len(dir) >= len(h.root); dir = filepath.Dir(dir) {
		dirs = append(dirs, dir)
	}
	return dirs
}

// number is 0 for "max", and for anything else that is none.
func number(text string) int64 {
	n, _ := strconv.ParseInt(text, 10, 64)
	return n
}
