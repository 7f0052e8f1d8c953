package cgroup

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"drover/internal/config"
)

// period is the time, in microseconds, over which cpu is counted.
const period = 100_000

// Group is the control groups of one replica. The zero Group limits nothing.
type Group struct {
	v1     []hierarchy
	v2     string // a folder, or ""
	name   string
	memory string // the folder that has the memory limit
}

// dir is a replica's group.
//
// In version 2 a group with processes can hand no controller down, so it cannot be
// inside drover's own. Nor can drover step aside into a subgroup: systemd starts the
// next keeper in the unit's group, which the kernel would then refuse. So the group
// is beside systemd's slices, in a parent of its own.
func (h hierarchy) dir(name string) string {
	if h.v2 {
		return filepath.Join(h.root, "drover-"+name, "replica")
	}
	return filepath.Join(h.own, "drover-"+name)
}

// handDown turns a controller of version 2 on for dir. At a reload systemd turns off,
// in the root, those that none of its units uses. But the kernel refuses that while
// a group below hands the controller on, which is what dir's parent is for.
func (h hierarchy) handDown(controller, dir string) error {
	parent := filepath.Dir(dir)
	if err := write(h.root, "cgroup.subtree_control", "+"+controller); err != nil {
		return err
	}
	if err := os.MkdirAll(parent, 0o755); err != nil {
		return err
	}
	return write(parent, "cgroup.subtree_control", "+"+controller)
}

func write(dir, file, text string) error {
	return os.WriteFile(filepath.Join(dir, file), []byte(text), 0o644)
}

// Make makes a group with the limits that it can set, and says which it cannot.
func (t Tree) Make(name string, limits config.Resources) (Group, error) {
	g := Group{name: name}
	err := t.each(limits, g.limit)
	return g, err
}

// Lacks says for which limits the machine has no controller.
func (t Tree) Lacks(limits config.Resources) error {
	return t.each(limits, func(hierarchy, string, int64) error { return nil })
}

func (t Tree) each(limits config.Resources, set func(h hierarchy, controller string, amount int64) error) error {
	var problems []error
	for _, limit := range []struct {
		controller string
		amount     int64
	}{{cpu, limits.MilliCPU}, {memory, limits.Memory}} {
		if limit.amount == 0 {
			continue
		}
		err := errors.New("this machine has no such cgroup controller")
		if h, has := t[limit.controller]; has {
			err = set(h, limit.controller, limit.amount)
		}
		if err != nil {
			problems = append(problems, fmt.Errorf("its %s is not limited: %w", limit.controller, err))
		}
	}
	return errors.Join(problems...)
}

func (g *Group) limit(h hierarchy, controller string, amount int64) error {
	dir := h.dir(g.name)
	if h.v2 {
		if err := h.handDown(controller, dir); err != nil {
			return err
		}
	}
	if err := os.Mkdir(dir, 0o755); err != nil && !errors.Is(err, os.ErrExist) {
		return err
	}
	if h.v2 {
		g.v2 = dir
	} else {
		g.v1 = append(g.v1, h)
	}
	quota, size := fmt.Sprint(amount*period/1000), fmt.Sprint(amount)
	switch {
	case controller == cpu && h.v2:
		return write(dir, "cpu.max", fmt.Sprintf("%s %d", quota, period))
	case controller == cpu:
		return errors.Join(write(dir, "cpu.cfs_period_us", fmt.Sprint(period)), write(dir, "cpu.cfs_quota_us", quota))
	}
	g.memory = dir
	// Swap is no way around the limit, on kernels that count it.
	if h.v2 {
		_ = write(dir, "memory.swap.max", "0")
		return write(dir, "memory.max", size)
	}
	err := write(dir, "memory.limit_in_bytes", size)
	_ = write(dir, "memory.memsw.limit_in_bytes", size)
	return err
}

// Start calls start, which must make a process with attr, so that the process is
// in the group from its first instruction. The caller must be locked to a
// thread other than the main one.
func (g Group) Start(attr *syscall.SysProcAttr, start func() error) error {
	if g.v2 != "" {
		dir, err := os.Open(g.v2)
		if err != nil {
			return err
		}
		defer dir.Close()
		attr.UseCgroupFD, attr.CgroupFD = true, int(dir.Fd())
	}
	// In version 1 a child is born into the groups of the thread that made it.
	thread := strconv.Itoa(unix.Gettid())
	for _, h := range g.v1 {
		if err := write(h.dir(g.name), "tasks", thread); err != nil {
			return err
		}
		defer func() { _ = write(h.own, "tasks", thread) }() // else it leaves when it ends
	}
	return start()
}

// OutOfMemory reports whether the kernel has killed a process at the limit.
func (g Group) OutOfMemory() bool {
	if g.memory == "" {
		return false
	}
	for line := range strings.Lines(read(g.memory, "memory.events") + read(g.memory, "memory.oom_control")) {
		if count, ok := strings.CutPrefix(strings.TrimSpace(line), "oom_kill "); ok {
			return number(count) > 0
		}
	}
	return false
}

// Remove removes the groups with this name, if they exist and are empty.
func (t Tree) Remove(name string) {
	for _, h := range t {
		_ = unix.Rmdir(h.dir(name))
		if h.v2 {
			_ = unix.Rmdir(filepath.Dir(h.dir(name)))
		}
	}
}
