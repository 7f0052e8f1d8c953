package fence

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"k8s.io/apimachinery/pkg/types"
)

// hierarchy is where cgroups of either version are mounted.
type hierarchy string

func (h hierarchy) unified() bool { return exists(filepath.Join(string(h), "cgroup.controllers")) }

// find returns the cgroup that the kubelet has made for a pod, or "". Its drivers name it
// kubepods/burstable/podUID or kubepods.slice/kubepods-burstable.slice/kubepods-burstable-podUID.slice,
// below any cgroupRoot.
func (h hierarchy) find(uid types.UID) cgroup {
	root := string(h)
	if !h.unified() {
		root = filepath.Join(root, "pids")
	}
	name := "*pod" + strings.ReplaceAll(string(uid), "-", "?") + "*"
	for _, above := range []string{"", "*", "*/*"} {
		for _, class := range []string{"", "*"} {
			found, _ := filepath.Glob(filepath.Join(root, above, "*kubepods*", class, name, "pids.max")) // the pattern is valid
			if len(found) > 0 {
				return cgroup(filepath.Dir(found[0]))
			}
		}
	}
	return ""
}

// setApart moves a process out of this one's cgroups, with which it would be killed or frozen.
func (h hierarchy) setApart(pid int) error {
	if h.unified() {
		own := cgroup(filepath.Join(string(h), "pod-fence"))
		if err := os.MkdirAll(string(own), 0o755); err != nil {
			return err
		}
		return own.write("cgroup.procs", strconv.Itoa(pid))
	}
	for _, name := range []string{"systemd", "unified", "freezer", "memory"} {
		_ = cgroup(filepath.Join(string(h), name)).write("cgroup.procs", strconv.Itoa(pid)) // not every machine has each
	}
	return cgroup(filepath.Join(string(h), "pids")).write("cgroup.procs", strconv.Itoa(pid))
}

// cgroup is the folder of a pod's, with the pids controller. It may vanish at any time.
type cgroup string

// barred is the limit under which no container starts.
const barred = "0"

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func (c cgroup) exists() bool { return exists(string(c)) }

func (c cgroup) read(file string) string {
	data, _ := os.ReadFile(filepath.Join(string(c), file))
	return strings.TrimSpace(string(data))
}

func (c cgroup) write(file, value string) error {
	f, err := os.OpenFile(filepath.Join(string(c), file), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	_, err = f.WriteString(value)
	return err
}

func (c cgroup) limit() string { return c.read("pids.max") }

// bar kills all that runs in it, and lets nothing fork there.
func (c cgroup) bar() {
	_ = c.write("pids.max", barred) // arming has shown that it can be written
	for _, pid := range c.processes() {
		_ = syscall.Kill(pid, syscall.SIGKILL) // it may have ended
	}
}

// unbar reports whether it was barred.
func (c cgroup) unbar(limit string) bool {
	return c.limit() == barred && c.write("pids.max", limit) == nil
}

func (c cgroup) processes() (pids []int) {
	_ = filepath.WalkDir(string(c), func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.IsDir() {
			return nil //nolint:nilerr // a container's cgroup has vanished
		}
		for field := range strings.FieldsSeq(cgroup(path).read("cgroup.procs")) {
			// 0 is a process of another PID namespace.
			if pid, _ := strconv.Atoi(field); pid > 0 {
				pids = append(pids, pid)
			}
		}
		return nil
	})
	return pids
}

// signalFirsts signals each container's first process, as a runtime would.
func (c cgroup) signalFirsts(signal syscall.Signal) {
	pids := c.processes()
	for _, pid := range pids {
		status, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/status") // empty if it has ended
		_, rest, _ := strings.Cut(string(status), "\nPPid:\t")
		line, _, _ := strings.Cut(rest, "\n")
		if parent, err := strconv.Atoi(line); err == nil && !slices.Contains(pids, parent) {
			_ = syscall.Kill(pid, signal)
		}
	}
}
