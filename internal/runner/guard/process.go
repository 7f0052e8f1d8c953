package guard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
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
	"drover/internal/sandbox"
)

const defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// availableUser fails if the process's user cannot be had. It returns that of a sandbox.
func (l *Launch) availableUser() (sandbox.User, error) {
	if l.Workload.Sandboxed() {
		return l.users().Find(l.Service)
	}
	a, err := findAccount(l.Workload.User)
	if err == nil && a.credential != nil && os.Geteuid() != 0 {
		err = fmt.Errorf("only root can run a program as %s", l.Workload.User)
	}
	return 0, err
}

// process is a program and all that it starts.
type process struct {
	pid        int
	terminated atomic.Bool
	exit       chan string
	status     *int
	reaped     chan struct{} // closed when all of it has ended
	output     sync.WaitGroup
}

func (l *Launch) workDir() string { return l.path(cmp.Or(l.Workload.Dir, "${"+config.EnvFiles+"}")) }

func checkWorkDir(dir string) error {
	if info, err := os.Stat(dir); err != nil || !info.IsDir() {
		return fmt.Errorf("its working folder %s does not exist", dir)
	}
	return nil
}

func searchPath() string { return cmp.Or(os.Getenv("PATH"), defaultPath) }

func (l *Launch) processEnvironment(a account) []string {
	return l.environment(map[string]string{"PATH": searchPath(), "HOME": a.home, "USER": a.name, "DROVER_DATA": l.Folders.Root})
}

func (l life) startProcess(ctx context.Context, launch *Launch) (instance, error) {
	w := launch.Workload
	account, err := launch.account()
	if err != nil {
		return nil, err
	}
	if err := launch.prepare(account); err != nil {
		return nil, fmt.Errorf("making its folders: %w", err)
	}
	if err := l.handOverData(ctx, launch, account); err != nil {
		return nil, err
	}
	path, err := launch.program()
	if err != nil {
		return nil, err
	}
	dir := launch.workDir()
	if err := checkWorkDir(dir); err != nil {
		return nil, err
	}
	p := &process{exit: make(chan string, 1), reaped: make(chan struct{})}
	attr := &os.ProcAttr{
		Dir: dir, Files: []*os.File{os.Stdin}, Env: launch.processEnvironment(account),
		Sys: &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL},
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
	warning := launch.warning(account, errors.Join(unlimited, launch.takeLimits()))
	l.tell(func(r *Report) { r.Warning = warning })
	start := func() error {
		if err := errors.Join(ctx.Err(), account.enter(attr.Sys)); err != nil {
			return err
		}
		child, err := os.StartProcess(path, launch.Expand(w.Command...), attr)
		if err == nil {
			p.pid = child.Pid
			_ = child.Release() // reap waits for it
		}
		return err
	}
	started := make(chan error)
	go sandbox.OnOwnThread(func() { // the process dies with this thread
		err := group.Start(attr.Sys, start)
		started <- err
		if err == nil && account.view != nil {
			l.keepHidden(p.reaped)
		}
		<-p.reaped
	})
	if err := <-started; err != nil {
		close(p.reaped)
		tree.Remove(launch.name())
		if cause := launch.Runnable(); cause != nil { // the kernel's error names neither the file nor the cause
			return nil, cause
		}
		if errors.Is(err, fs.ErrPermission) && account.credential != nil {
			err = fmt.Errorf("%w; the user %s must be able to run it, and to reach %s", err, account.name, dir)
		}
		return nil, err
	}
	release, _ := tripwire(p.pid) // without it, the next guard sweeps
	l.note("started as process %d", p.pid)
	go func() {
		exit := p.reap()
		close(p.reaped)
		release()
		if group.OutOfMemory() {
			exit += ", after reaching its memory limit"
		} else if account.view != nil && warning == "" && !p.terminated.Load() {
			exit += launch.apartHint(*account.view, path)
		}
		tree.Remove(launch.name())
		p.exit <- exit
	}()
	return p, nil
}

// warning says in what a process does not run as its config may expect.
func (l *Launch) warning(a account, unlimited error) string {
	problems := []error{unlimited}
	if a.view != nil {
		if needs := l.needs(*a.view); len(needs) > 0 {
			problems = slices.Insert(problems, 0, advise(needs[0]))
		}
		problems = append(problems, a.view.User.Weakness())
	}
	return sayAll(problems...)
}

// sayAll puts problems, of which any may be nil, into one line.
func sayAll(problems ...error) string {
	if err := errors.Join(problems...); err != nil {
		return strings.ReplaceAll(err.Error(), "\n", "; ")
	}
	return ""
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
		exit = fmt.Sprintf("exited with status %d", status.ExitStatus())
		if status.Signaled() {
			exit = "was ended by " + unix.SignalName(status.Signal())
		} else {
			p.status = new(status.ExitStatus())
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

func (p *process) Status() *int { return p.status }

func (p *process) Terminate() {
	p.terminated.Store(true)
	go proc.Stop(p.pid, os.Getpid(), p.reaped)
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
