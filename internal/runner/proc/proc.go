// Package proc finds processes and their connections in /proc. It hands out
// handles, never bare IDs: a handle cannot come to mean another process.
package proc

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// entry is what identifies a process, and its place in the tree.
type entry struct {
	pid, parent int
	started     string
	session     string
	ended       bool // and not yet reaped
}

// read returns a file of the process, which is empty once that has ended.
func (e entry) read(file string) string {
	data, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", e.pid, file))
	return string(data)
}

// field returns a value from a file with lines of "name: value".
func (e entry) field(file, name string) string {
	_, rest, _ := strings.Cut("\n"+e.read(file), "\n"+name+":")
	value, _, _ := strings.Cut(rest, "\n")
	return strings.TrimSpace(value)
}

func stat(pid int) (e entry, ok bool) {
	data, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	// proc_pid_stat(5): "pid (name) state ppid ...", and the name may hold any
	// character. The session, the threads and the start time are fields 6, 20 and 22.
	fields := strings.Fields(string(data[bytes.LastIndexByte(data, ')')+1:]))
	if len(fields) < 20 {
		return e, false
	}
	parent, err := strconv.Atoi(fields[1])
	return entry{pid, parent, fields[19], fields[3], fields[0] == "Z" && fields[17] == "1"}, err == nil
}

// all is empty if /proc belongs to another PID namespace, whose numbers mean
// other processes.
func all() (list []entry) {
	if self, err := os.Readlink("/proc/self"); err != nil || self != strconv.Itoa(os.Getpid()) {
		return nil
	}
	names, _ := os.ReadDir("/proc") // a partial list is still of use
	for _, name := range names {
		if pid, err := strconv.Atoi(name.Name()); err == nil {
			if e, ok := stat(pid); ok {
				list = append(list, e)
			}
		}
	}
	return list
}

// Pin returns a handle on a process, or nil unless it passes a test that is
// made once the handle is held.
func Pin(pid int, test func() bool) *os.Process {
	p, err := os.FindProcess(pid)
	if err != nil {
		return nil
	}
	if !test() || p.Signal(syscall.Signal(0)) != nil {
		_ = p.Release()
		return nil
	}
	return p
}

func (e entry) signal(signals ...syscall.Signal) {
	p := Pin(e.pid, func() bool {
		now, ok := stat(e.pid)
		return ok && now.started == e.started
	})
	if p == nil {
		return
	}
	for _, sig := range signals {
		_ = p.Signal(sig) // it may end at any moment
	}
	_ = p.Release()
}

// descendants lists the processes that pass a test, and all that they have started.
func descendants(test func(entry) bool) (found []entry) {
	children := map[int][]entry{}
	for _, e := range all() {
		if test(e) {
			found = append(found, e)
		} else {
			children[e.parent] = append(children[e.parent], e)
		}
	}
	for i := 0; i < len(found); i++ {
		found = append(found, children[found[i].pid]...)
		delete(children, found[i].pid)
	}
	return found
}

// SignalDescendants signals all that the calling process has started, and all
// that those have.
func SignalDescendants(signals ...syscall.Signal) {
	self := os.Getpid()
	for _, e := range descendants(func(e entry) bool { return e.parent == self }) {
		e.signal(signals...)
	}
}

// lists reports whether a file of the process, such as cmdline, has this item.
func (e entry) lists(file, item string) bool {
	return e.pid != os.Getpid() && slices.Contains(strings.Split(e.read(file), "\x00"), item)
}

func (e entry) has(mark string) bool { return e.lists("environ", mark) }

// KillMarked kills the processes that were started with this NAME=value in
// their environment, and reports whether there were any.
func KillMarked(mark string) (found bool) {
	for _, e := range all() {
		if e.has(mark) {
			e.signal(syscall.SIGKILL)
			found = true
		}
	}
	return found
}

// KillTree kills a process and all that it has started.
func KillTree(pid int) {
	for _, e := range descendants(func(e entry) bool { return e.pid == pid }) {
		e.signal(syscall.SIGKILL)
	}
}

// SignalWithArguments signals the processes that have all of these arguments, and
// reports whether there were any.
func SignalWithArguments(sig syscall.Signal, args ...string) (found bool) {
	for _, e := range all() {
		if !slices.ContainsFunc(args, func(arg string) bool { return !e.lists("cmdline", arg) }) {
			e.signal(sig)
			found = true
		}
	}
	return found
}

// DiskTraffic is how many bytes a program has read from disks and written to them: its main
// process, its guard's children, and all that those have started.
func DiskTraffic(main, guard int) (total int64) {
	for _, e := range descendants(func(e entry) bool { return e.pid == main || e.parent == guard }) {
		for _, name := range []string{"read_bytes", "write_bytes"} {
			count, _ := strconv.ParseInt(e.field("io", name), 10, 64) // 0 if the kernel does not count
			total += count
		}
	}
	return total
}
