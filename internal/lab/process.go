package lab

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// Process is a program started on a host.
type Process struct {
	// LogFile receives whatever output the command did not direct elsewhere.
	// Runs of one program on one host share it.
	LogFile string

	cmd  *exec.Cmd
	done chan struct{}
	err  error // set before done is closed
}

// Start runs a program in the host's network, with the host's name and its
// resolv.conf. The kernel kills it if this process dies; see Isolate for the
// programs that it starts in turn.
func (h *Host) Start(cmd *exec.Cmd) (*Process, error) {
	m := h.machine.Load()
	if m == nil {
		return nil, fmt.Errorf("%s: %w", h.Name, ErrPoweredOff)
	}
	p := &Process{LogFile: filepath.Join(h.Dir(), filepath.Base(cmd.Path)+".log"), cmd: cmd, done: make(chan struct{})}
	if cmd.Stdout == nil || cmd.Stderr == nil {
		log, err := os.OpenFile(p.LogFile, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
		if err != nil {
			return nil, err
		}
		defer func() { _ = log.Close() }()
		if cmd.Stdout == nil {
			cmd.Stdout = log
		}
		if cmd.Stderr == nil {
			cmd.Stderr = log
		}
	}
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL
	// Ctrl-C is for the lab's owner, which then ends the lab in order.
	cmd.SysProcAttr.Setpgid = !cmd.SysProcAttr.Setsid
	if cmd.WaitDelay == 0 {
		cmd.WaitDelay = 5 * time.Second // an orphan may hold the output pipes
	}
	if err := m.onThread(cmd.Start); err != nil {
		return nil, fmt.Errorf("%s: %w", h.Name, err)
	}
	go func() {
		p.err = cmd.Wait()
		close(p.done)
	}()
	return p, nil
}

// Run is Start and Wait. It returns the standard output; if the program fails,
// the error wraps an *exec.ExitError and quotes the standard error.
func (h *Host) Run(cmd *exec.Cmd) (string, error) {
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	p, err := h.Start(cmd)
	if err != nil {
		return "", err
	}
	if err := p.Wait(context.Background()); err != nil {
		return stdout.String(), fmt.Errorf("%s on %s: %w: %s", cmd, h.Name, err, bytes.TrimSpace(stderr.Bytes()))
	}
	return stdout.String(), nil
}

// PIDs lists every process on the host, whoever started it.
func (h *Host) PIDs() ([]int, error) {
	if m := h.machine.Load(); m != nil {
		return m.pids()
	}
	return nil, nil
}

// SignalAll signals every process on the host. SIGSTOP pauses it as a whole, but for its kernel.
func (h *Host) SignalAll(sig syscall.Signal) error {
	pids, err := h.PIDs()
	if err != nil {
		return err
	}
	return SignalEach(pids, sig)
}

// SignalEach signals those of the processes that still run.
func SignalEach(pids []int, sig syscall.Signal) error {
	for _, pid := range pids {
		if err := syscall.Kill(pid, sig); err != nil && !errors.Is(err, syscall.ESRCH) {
			return err
		}
	}
	return nil
}

// PID is the process's ID.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Signal signals the process, but not its children.
func (p *Process) Signal(sig os.Signal) error { return p.cmd.Process.Signal(sig) }

// Done is closed when the process has ended.
func (p *Process) Done() <-chan struct{} { return p.done }

// Wait returns how the process ended, as exec.Cmd.Wait does, or ctx's error.
func (p *Process) Wait(ctx context.Context) error {
	select {
	case <-p.done:
		return p.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Log is what the process, and earlier runs of its program, have written.
func (p *Process) Log() string {
	text, err := os.ReadFile(p.LogFile)
	if err != nil {
		return err.Error()
	}
	return string(text)
}

// Children lists the process's living children that have arg among their
// arguments, or all of them if arg is empty.
func (p *Process) Children(arg string) ([]int, error) {
	parent := strconv.Itoa(p.PID())
	return findProcesses(func(pid int) bool {
		// The format is "pid (name) state parent ...", and a name may hold anything.
		stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
		fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
		if len(fields) < 2 || fields[0] == "Z" || fields[1] != parent {
			return false
		}
		args, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
		return arg == "" || bytes.Contains(args, []byte("\x00"+arg+"\x00"))
	})
}

func findProcesses(match func(pid int) bool) ([]int, error) {
	entries, err := os.ReadDir("/proc")
	if err != nil {
		return nil, err
	}
	var pids []int
	for _, e := range entries {
		if pid, err := strconv.Atoi(e.Name()); err == nil && match(pid) {
			pids = append(pids, pid)
		}
	}
	return pids, nil
}
