package fence

import (
	"bufio"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"drover/internal/disk"
	"drover/internal/kube"
	"drover/internal/lease"
	"drover/internal/wakeup"
)

//go:embed watchdog.sh
var script string

// hundredth is the unit of /proc/uptime.
const hundredth = 10 * time.Millisecond

// now reads the clock that the watchdog can read too. It goes on during a suspension.
// If it cannot be read, every lease has run out.
func now() lease.Instant {
	text, _ := os.ReadFile("/proc/uptime")
	seconds, _, _ := strings.Cut(string(text), " ")
	uptime, err := time.ParseDuration(seconds + "s")
	if err != nil {
		return unreadable
	}
	return lease.Instant(uptime)
}

const unreadable = lease.Instant(1 << 62)

// watchdog is the backstop of the leases. The kernel's own signals do not reach a container's
// first process, so it is a shell. That shares neither program, parent, session nor cgroup
// with drover, and so outlives whatever kills or freezes all of drover. It keeps the time by
// itself, so a restart of the agent costs no pod.
type watchdog struct {
	dir     string
	cgroups hierarchy
	number  int           // one with a lower number ends
	process *os.Process   // nil until this process has started one
	ended   chan struct{} // that one
}

func (w *watchdog) file() string { return filepath.Join(w.dir, "leases") }

// findWatchdog also returns the leases that the last one was given.
func findWatchdog(dir string, cgroups hierarchy) (*watchdog, map[cgroup]lease.End) {
	w, ends := &watchdog{dir: dir, cgroups: cgroups}, map[cgroup]lease.End{}
	text, _ := os.ReadFile(w.file()) // without it, no lease is left
	first, rest, _ := strings.Cut(string(text), "\n")
	w.number, _ = strconv.Atoi(first)
	latest := lease.Grant(now(), kube.PodLease)
	for line := range strings.Lines(rest) {
		field, folder, _ := strings.Cut(strings.TrimSuffix(line, "\n"), " ")
		at, _ := strconv.ParseInt(field, 10, 64)
		margin := -lease.End(0).Backstop()
		// A later one is from before a reboot.
		if end := lease.End(margin.Add(time.Duration(at) * hundredth)); end <= latest {
			ends[cgroup(folder)] = end
		}
	}
	return w, ends
}

// watch sees to it that a watchdog has these leases. With none, it ends.
func (w *watchdog) watch(ctx context.Context, ends map[cgroup]lease.End) error {
	if len(ends) == 0 {
		w.process = nil
		if err := os.Remove(w.file()); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return nil
	}
	if err := w.write(ends); err != nil {
		return err
	}
	if w.process != nil && !wakeup.Closed(w.ended) && w.process.Signal(syscall.SIGCONT) == nil {
		return nil
	}
	if err := w.start(ctx); err != nil {
		return fmt.Errorf("cannot start the watchdog: %w", err)
	}
	return w.write(ends) // only now does the one before end
}

func (w *watchdog) write(ends map[cgroup]lease.End) error {
	text := fmt.Sprintln(w.number)
	for folder, end := range ends {
		text += fmt.Sprintln(max(0, int64(time.Duration(end.Backstop())/hundredth)), folder)
	}
	return disk.Replace(w.file(), func(out io.Writer) error {
		_, err := io.WriteString(out, text)
		return err
	})
}

func (w *watchdog) start(ctx context.Context) error {
	const path = "/usr/bin:/bin:/run/current-system/sw/bin"
	output, shell, err := os.Pipe()
	if err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, "/bin/sh", "-c", script, "pod-fence", strconv.Itoa(w.number+1))
	cmd.Dir, cmd.Env, cmd.Stdout = w.dir, []string{"PATH=" + path}, shell
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	err = errors.Join(cmd.Run(), shell.Close())
	var pid int
	if err == nil {
		_, err = fmt.Fscanln(bufio.NewReader(output), &pid)
	}
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		defer output.Close()
		_, _ = io.Copy(io.Discard, output) // it writes no more
	}()
	if err != nil {
		return err
	}
	process, _ := os.FindProcess(pid) // it never fails on Linux
	if err := w.cgroups.setApart(pid); err != nil {
		return errors.Join(err, process.Kill())
	}
	// Without the rights for these it works all the same.
	_ = syscall.Setpriority(syscall.PRIO_PROCESS, pid, -20)
	_ = os.WriteFile(fmt.Sprintf("/proc/%d/oom_score_adj", pid), []byte("-1000"), 0)
	w.number, w.process, w.ended = w.number+1, process, ended
	return nil
}
