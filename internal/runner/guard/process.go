package guard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"drover/internal/config"
	"drover/internal/runner/cgroup"
	"drover/internal/runner/logs"
	"drover/internal/runner/proc"
)

const defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// Runnable says why this machine cannot run a process, as far as that can be
// told without trying.
func Runnable(p config.Program, base string) error {
	account, err := findAccount(p.User)
	switch {
	case err != nil:
		return err
	case account.credential != nil && os.Geteuid() != 0:
		return fmt.Errorf("only root can run a program as %s", p.User)
	case len(p.Command) > 0 && strings.Contains(p.Command[0], "${"):
		return nil
	}
	_, err = (&Launch{Workload: config.Workload{Program: p}, Folders: Folders{Base: base}}).program()
	return err
}

// program returns the path of the file to execute.
func (l *Launch) program() (string, error) {
	if len(l.Workload.Command) == 0 {
		return "", errors.New("the service has no command")
	}
	name := l.Expand(l.Workload.Command[0])[0]
	if strings.Contains(name, "/") {
		name = l.path(l.Workload.Command[0])
	}
	path, err := exec.LookPath(name)
	switch {
	case errors.Is(err, exec.ErrNotFound):
		return "", fmt.Errorf("the program %s is not in drover's PATH", name)
	case errors.Is(err, fs.ErrNotExist):
		return "", fmt.Errorf("the program %s does not exist", name)
	case err != nil:
		return "", fmt.Errorf("the program %s cannot be run: %w", name, errors.Unwrap(err))
	}
	return filepath.Abs(path)
}

// process is a program and all that it starts.
type process struct {
	pid        int
	terminated atomic.Bool
	exit       chan string
	output     sync.WaitGroup
}

func (l life) startProcess(ctx context.Context, launch *Launch) (instance, error) {
	w := launch.Workload
	account, err := findAccount(w.User)
	if err != nil {
		return nil, err
	}
	if err := launch.prepare(account.credential); err != nil {
		return nil, fmt.Errorf("making its folders: %w", err)
	}
	path, err := launch.program()
	if err != nil {
		return nil, err
	}
	dir := launch.path(cmp.Or(w.Dir, "${"+config.EnvFiles+"}"))
	if info, err := os.Stat(dir); err != nil || !info.IsDir() {
		return nil, fmt.Errorf("its working folder %s does not exist", dir)
	}
	p := &process{exit: make(chan string, 1)}
	attr := &os.ProcAttr{
		Dir: dir, Files: []*os.File{os.Stdin},
		Env: launch.environment(map[string]string{
			"PATH": cmp.Or(os.Getenv("PATH"), defaultPath), "HOME": account.home, "USER": account.name, "DROVER_DATA": launch.Folders.Root,
		}),
		Sys: &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL, Credential: account.credential},
	}
	for _, name := range []string{logs.Stdout, logs.Stderr} {
		pipe, err := p.capture(l.log.Stream(name), account.credential)
		if err != nil {
			return nil, err
		}
		defer pipe.Close()
		attr.Files = append(attr.Files, pipe)
	}
	tree := cgroup.Find()
	group, unlimited := tree.Make(launch.name(), w.Resources)
	l.tell(func(r *Report) {
		if r.Warning = ""; unlimited != nil {
			r.Warning = unlimited.Error()
		}
	})
	started := make(chan error)
	go func() {
		runtime.LockOSThread() // for good: the process dies with this thread
		err := group.Start(attr.Sys, func() error {
			if err := ctx.Err(); err != nil {
				return err
			}
			child, err := os.StartProcess(path, launch.Expand(w.Command...), attr)
			if err == nil {
				p.pid = child.Pid
				_ = child.Release() // reap waits for it
			}
			return err
		})
		if err != nil {
			tree.Remove(launch.name())
			started <- err
			return
		}
		release, _ := tripwire(p.pid) // without it, the next guard sweeps
		l.note("started as process %d", p.pid)
		started <- nil
		exit := p.reap()
		release()
		if group.OutOfMemory() {
			exit += ", after reaching its memory limit"
		}
		tree.Remove(launch.name())
		p.exit <- exit
	}()
	if err := <-started; errors.Is(err, fs.ErrPermission) && account.credential != nil {
		return nil, fmt.Errorf("%w; the user %s must be able to run it, and to reach %s", err, account.name, dir)
	} else if err != nil {
		return nil, err
	}
	return p, nil
}

// capture returns a pipe to a log.
func (p *process) capture(log io.WriteCloser, owner *syscall.Credential) (*os.File, error) {
	r, w, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	if owner != nil {
		_ = w.Chown(int(owner.Uid), int(owner.Gid)) // only for programs that open /dev/stdout
	}
	p.output.Go(func() {
		defer log.Close()
		defer r.Close()
		_, _ = io.Copy(log, r) // a log never fails
	})
	return w, nil
}

// reap waits for all descendants, and says how the first process ended.
func (p *process) reap() (exit string) {
	reaped := make(chan struct{})
	var killer sync.WaitGroup
	defer killer.Wait() // it must not meet the next run
	defer close(reaped)
	for {
		var status unix.WaitStatus
		pid, err := unix.Wait4(-1, &status, 0, nil)
		if errors.Is(err, unix.ECHILD) {
			return exit
		} else if pid != p.pid || exit != "" {
			continue
		}
		if exit = fmt.Sprintf("exited with status %d", status.ExitStatus()); status.Signaled() {
			exit = "was ended by " + unix.SignalName(status.Signal())
		}
		// What a crash leaves behind would be in the way of the next run.
		if !p.terminated.Load() {
			killer.Go(func() {
				for {
					select {
					case <-reaped:
						return
					case <-time.After(tick):
						p.Kill()
					}
				}
			})
		}
	}
}

func (p *process) PID() int { return p.pid }

func (p *process) Terminate() {
	p.terminated.Store(true)
	proc.SignalDescendants(syscall.SIGTERM, syscall.SIGCONT)
}

func (p *process) Kill() { proc.SignalDescendants(syscall.SIGKILL) }

func (p *process) Wait() string {
	exit := <-p.exit
	written := make(chan struct{})
	go func() {
		p.output.Wait()
		close(written)
	}()
	select {
	case <-written:
	case <-time.After(tick * 4): // the disk is slow, or a stranger holds the pipe
	}
	return exit
}
