package podlab

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"drover/internal/lab"
)

// Process is a program that runs on a machine.
type Process struct {
	cmd  *exec.Cmd
	done chan struct{}
	err  error // set before done is closed
}

func watch(cmd *exec.Cmd) *Process {
	p := &Process{cmd: cmd, done: make(chan struct{})}
	go func() {
		p.err = cmd.Wait()
		close(p.done)
	}()
	return p
}

// Signal signals the process, but not its children.
func (p *Process) Signal(sig os.Signal) error { return p.cmd.Process.Signal(sig) }

// Done is closed when the process has ended.
func (p *Process) Done() <-chan struct{} { return p.done }

func command(ctx context.Context, args []string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "/bin/sh", append([]string{"-c", commandScript, "sh"}, args...)...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	cmd.WaitDelay = 5 * time.Second // an orphan may hold the output pipes
	return cmd
}

func (m *Machine) start(cmd *exec.Cmd) (*Process, error) {
	b := m.boot.Load()
	if b == nil {
		return nil, lab.ErrPoweredOff
	}
	return b.start(cmd, b.leaf)
}

// Start runs a program in the background. Its output goes to PROGRAM.log in the host's folder.
func (m *Machine) Start(args ...string) (*Process, error) {
	log, err := os.OpenFile(filepath.Join(m.Dir(), filepath.Base(args[0])+".log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd := command(context.Background(), args)
	cmd.Stdout, cmd.Stderr = log, log
	return m.start(cmd)
}

// Run runs a command as root, as over ssh, and returns its standard output.
// If it fails, the error wraps an *exec.ExitError and quotes the standard error.
func (m *Machine) Run(ctx context.Context, args ...string) (string, error) {
	return m.feed(ctx, "", args...)
}

// Shell runs a script with sh, which ends at its first failure.
func (m *Machine) Shell(ctx context.Context, script string) (string, error) {
	return m.Run(ctx, "sh", "-ec", script)
}

func (m *Machine) do(ctx context.Context, args ...string) error {
	_, err := m.Run(ctx, args...)
	return err
}

func (m *Machine) feed(ctx context.Context, input string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd := command(ctx, args)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(input), &stdout, &stderr
	p, err := m.start(cmd)
	if err != nil {
		return "", fmt.Errorf("%s on %s: %w", args[0], m.Name, err)
	}
	<-p.done
	if p.err != nil {
		return stdout.String(), fmt.Errorf("%s on %s: %w: %s", strings.Join(args, " "), m.Name, p.err, bytes.TrimSpace(stderr.Bytes()))
	}
	return stdout.String(), nil
}

// ReadFile reads one of the machine's files.
func (m *Machine) ReadFile(ctx context.Context, path string) (string, error) {
	return m.Run(ctx, "cat", path)
}

// WriteFile writes one of the machine's files, and makes its folder.
func (m *Machine) WriteFile(ctx context.Context, path, text string) error {
	_, err := m.feed(ctx, text, "sh", "-c", `mkdir -p "$0" && cat >"$1"`, filepath.Dir(path), path)
	return err
}

// CopyTo copies a file or a folder to the same place on another machine, with its permissions.
func (m *Machine) CopyTo(ctx context.Context, other *Machine, path string) error {
	archive, err := m.Run(ctx, "tar", "--create", "--directory=/", strings.TrimPrefix(path, "/"))
	if err != nil {
		return err
	}
	_, err = other.feed(ctx, archive, "tar", "--extract", "--directory=/")
	return err
}

// SignalAll signals every process that runs one of the programs in the machine's PATH, and fails if there is none.
func (m *Machine) SignalAll(ctx context.Context, program string, sig syscall.Signal) error {
	const script = `path=$(command -v "$0")
		kill -"$1" $(for p in /proc/[0-9]*; do [ "$p/exe" -ef "$path" ] && echo "${p#/proc/}"; done)`
	return m.do(ctx, "sh", "-c", script, program, strconv.Itoa(int(sig)))
}
