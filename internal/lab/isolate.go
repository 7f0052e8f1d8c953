package lab

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"syscall"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// ErrNoNamespaces is returned by Isolate where this user may not make namespaces.
var ErrNoNamespaces = errors.New("this machine does not let this user make namespaces")

// dirVariable carries the scratch folder to the isolated copy of the program.
const dirVariable = "DROVER_LAB_DIR"

// Isolated reports whether this process is the copy that Isolate started.
func Isolated() bool { return os.Getpid() == 1 && os.Getenv(dirVariable) != "" }

// Isolate runs this program again, with the same arguments, and there calls run
// with a scratch folder. Both copies return run's exit status, so nothing that
// has an effect should come before the call.
//
// The copy is the first process of its own PID namespace, has no network but
// loopback, and is root of a user namespace if this process is not root. So it
// can make labs without privilege, and however it ends, the kernel kills all
// that it started. The folder is then removed, unless LAB_KEEP is set.
// The copy gets files as its descriptors from 3 on.
func Isolate(stdout, stderr io.Writer, run func(dir string) int, files ...*os.File) (int, error) {
	if Isolated() {
		if err := settleIn(); err != nil {
			return 1, explainRefusal(err)
		}
		return run(os.Getenv(dirVariable)), nil
	}
	self, err := os.Executable()
	if err != nil {
		return 1, err
	}
	// From here on a signal must not end this process before it has cleaned up.
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, unix.SIGINT, unix.SIGTERM, unix.SIGHUP)
	defer signal.Stop(signals)
	dir, err := os.MkdirTemp("", "drover")
	if err != nil {
		return 1, err
	}
	cmd := exec.Command(self, os.Args[1:]...)
	cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = stdout, stderr, files
	cmd.Env = append(os.Environ(), dirVariable+"="+dir, "TMPDIR="+dir)
	cmd.SysProcAttr = isolation()
	status, err := supervise(cmd, signals)
	if os.Getenv("LAB_KEEP") == "" {
		err = errors.Join(err, os.RemoveAll(dir))
	}
	return status, err
}

func isolation() *syscall.SysProcAttr {
	attr := &syscall.SysProcAttr{
		Cloneflags: unix.CLONE_NEWPID | unix.CLONE_NEWNS | unix.CLONE_NEWNET | unix.CLONE_NEWIPC,
		Pdeathsig:  unix.SIGKILL,
	}
	if os.Geteuid() != 0 {
		attr.Cloneflags |= unix.CLONE_NEWUSER
		attr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		attr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}
	return attr
}

// supervise runs cmd, passes signals on to it and returns its exit status.
func supervise(cmd *exec.Cmd, signals <-chan os.Signal) (int, error) {
	runtime.LockOSThread() // the child dies with the thread that started it
	defer runtime.UnlockOSThread()
	if err := cmd.Start(); err != nil {
		return 1, explainRefusal(err)
	}
	ended := make(chan error)
	go func() { ended <- cmd.Wait() }()
	for {
		select {
		case sig := <-signals:
			_ = cmd.Process.Signal(sig) // it may have ended by itself
		case err := <-ended:
			if status := cmd.ProcessState.ExitCode(); status >= 0 {
				return status, nil
			}
			return 1, err
		}
	}
}

// settleIn makes /proc describe the new PID namespace.
func settleIn() error {
	// This comes before any other mount, which would otherwise show outside.
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
		return fmt.Errorf("detach mounts: %w", err)
	}
	if err := unix.Mount("proc", "/proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""); err != nil {
		return fmt.Errorf("mount /proc: %w", err)
	}
	return onLink("lo", netlink.LinkSetUp)
}

// explainRefusal recognises the ways in which kernels say no: a policy (EPERM,
// EACCES), a limit of zero (ENOSPC, EUSERS) or no support at all (EINVAL).
func explainRefusal(err error) error {
	for _, errno := range []unix.Errno{unix.EPERM, unix.EACCES, unix.ENOSPC, unix.EUSERS, unix.EINVAL} {
		if errors.Is(err, errno) {
			return fmt.Errorf("%w (%s)", ErrNoNamespaces, unix.ErrnoName(errno))
		}
	}
	return err
}
