package cgroup

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"drover/internal/config"
)

// The runner's tests limit a process on the running kernel, which has one
// version or the other. These hold the files of each against its manual.

func tree(t *testing.T, files map[string]string) string {
	t.Helper()
	root := t.TempDir()
	for name, text := range files {
		dir := filepath.Join(root, filepath.Dir(name))
		if err := os.MkdirAll(dir, 0o700); err != nil || write(dir, filepath.Base(name), text) != nil {
			t.Fatal("cannot write", name)
		}
	}
	return root
}

func expect(t *testing.T, tr Tree, root string, files map[string]string) {
	t.Helper()
	if got, want := tr.Capacity(), (config.Resources{MilliCPU: 250, Memory: 1 << 24}); got != want {
		t.Errorf("the capacity is %+v, want %+v", got, want)
	}
	if _, err := tr.Make("a", config.Resources{MilliCPU: 1500, Memory: 1 << 20}); err != nil {
		t.Fatal(err)
	}
	for name, want := range files {
		if got := read(root, name); got != want {
			t.Errorf("%s holds %q, want %q", name, got, want)
		}
	}
}

func TestVersion2(t *testing.T) {
	root := tree(t, map[string]string{
		"cgroup.controllers": "cpuset cpu io memory\n",
		"slice/memory.max":   "16777216\n", "slice/unit/memory.max": "max\n",
		"slice/cpu.max": "max 100000\n", "slice/unit/cpu.max": "50000 200000\n",
	})
	tr := parse("35 24 0:30 / "+root+" rw shared:9 - cgroup2 cgroup2 rw,nsdelegate\n", "0::/slice/unit\n")
	expect(t, tr, root, map[string]string{
		"drover-a/replica/cpu.max": "150000 100000", "drover-a/replica/memory.max": "1048576", "drover-a/replica/memory.swap.max": "0",
		"drover-a/cgroup.subtree_control": "+memory", // the last that was written
	})
}

func TestVersion1InAContainer(t *testing.T) {
	root := tree(t, map[string]string{
		"cpu/cpu.cfs_quota_us": "25000\n", "cpu/cpu.cfs_period_us": "100000\n", "memory/memory.limit_in_bytes": "16777216\n",
	})
	tr := parse(strings.ReplaceAll(`1 0 0:1 /box R/cpuset rw - cgroup cgroup rw,cpuset
2 0 0:2 /box R/cpu rw - cgroup cgroup rw,cpu,cpuacct
3 0 0:3 /box R/memory rw - cgroup cgroup rw,memory
4 0 0:4 / R/unified rw - cgroup2 cgroup2 rw
`, "R", root), "3:cpuset:/box\n2:cpu,cpuacct:/box\n1:memory:/box\n0::/\n")
	expect(t, tr, root, map[string]string{"cpu/drover-a/cpu.cfs_quota_us": "150000", "memory/drover-a/memory.limit_in_bytes": "1048576"})
}

func TestAMissingControllerIsNamed(t *testing.T) {
	if _, err := parse("", "").Make("a", config.Resources{Memory: 1 << 20}); err == nil || !strings.Contains(err.Error(), "its memory is not limited") {
		t.Errorf("got %v", err)
	}
}

// A machine with version 1 usually mounts version 2 too, without controllers.
func TestAProcessIsBornInAVersion2Group(t *testing.T) {
	root, name := "/sys/fs/cgroup", fmt.Sprint("test-", os.Getpid())
	if _, err := os.Stat(root + "/unified"); err == nil {
		root += "/unified"
	}
	h := hierarchy{v2: true, root: root}
	var system unix.Statfs_t
	if unix.Statfs(root, &system) != nil || system.Type != unix.CGROUP2_SUPER_MAGIC || os.MkdirAll(h.dir(name), 0o755) != nil {
		t.Skip("SKIPPED: this needs root, and cgroup version 2")
	}
	defer Tree{cpu: h}.Remove(name)
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var out strings.Builder
	cmd := exec.Command("cat", "/proc/self/cgroup")
	cmd.Stdout, cmd.SysProcAttr = &out, &syscall.SysProcAttr{}
	if err := (Group{v2: h.dir(name)}).Start(cmd.SysProcAttr, cmd.Run); err != nil || !strings.Contains(out.String(), "/drover-"+name) {
		t.Errorf("got %v, in %s", err, &out)
	}
}
