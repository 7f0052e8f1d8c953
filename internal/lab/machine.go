package lab

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

const threadNetNS = "/proc/thread-self/ns/net"

// A machine is one boot of a host: fresh network, mount and host-name
// namespaces, and a thread that lives in them. Programs are forked from that
// thread, so they inherit the namespaces and the kernel kills them when it ends.
type machine struct {
	net    *os.File
	jobs   chan func()
	halted chan struct{}
}

// boot makes a machine whose /etc is overridden by the files in etc.
func boot(hostname, etc string) (*machine, error) {
	m := &machine{jobs: make(chan func()), halted: make(chan struct{})}
	ready := make(chan error)
	OnDisposableThread(func() {
		err := m.unshare(hostname, etc)
		ready <- err
		for err == nil {
			select {
			case job := <-m.jobs:
				job()
			case <-m.halted:
				return
			}
		}
	})
	return m, <-ready
}

// OnDisposableThread starts fn on a thread that ends when fn returns, so fn may change its namespaces.
func OnDisposableThread(fn func()) {
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() != unix.Getpid() {
			fn()
			return
		}
		// The main thread never ends. Keep it busy until another is taken.
		defer runtime.UnlockOSThread()
		taken := make(chan struct{})
		OnDisposableThread(func() { close(taken); fn() })
		<-taken
	}()
}

func (m *machine) unshare(hostname, etc string) error {
	if err := unix.Unshare(unix.CLONE_NEWNET | unix.CLONE_NEWNS | unix.CLONE_NEWUTS); err != nil {
		return fmt.Errorf("make namespaces: %w", err)
	}
	if err := unix.Sethostname([]byte(hostname)); err != nil {
		return fmt.Errorf("set the host name: %w", err)
	}
	// This comes before any other mount, which would otherwise show outside.
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
		return fmt.Errorf("detach mounts: %w", err)
	}
	files, err := os.ReadDir(etc)
	if err != nil {
		return err
	}
	for _, f := range files {
		target := filepath.Join("/etc", f.Name())
		err := unix.Mount(filepath.Join(etc, f.Name()), target, "", unix.MS_BIND, "")
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("replace %s: %w", target, err)
		}
	}
	showOwnInterfaces(etc)
	m.net, err = os.Open(threadNetNS)
	return err
}

// showOwnInterfaces makes /sys/class/net describe this thread's network and
// leaves the rest of /sys, such as the cgroups, in place. A container that masks
// parts of /sys refuses the mount; the lab itself does not need it.
func showOwnInterfaces(scratch string) {
	if unix.Mount("sysfs", scratch, "sysfs", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, "") != nil {
		return
	}
	for _, dir := range []string{"class/net", "devices/virtual/net"} {
		_ = unix.Mount(filepath.Join(scratch, dir), filepath.Join("/sys", dir), "", unix.MS_BIND, "")
	}
	_ = unix.Unmount(scratch, unix.MNT_DETACH)
}

// onThread runs fn on the machine's own thread.
func (m *machine) onThread(fn func() error) error {
	result := make(chan error, 1)
	select {
	case m.jobs <- func() { result <- fn() }:
		return <-result
	case <-m.halted:
		return ErrPoweredOff
	}
}

// enter runs fn on the calling goroutine, in the machine's network.
func (m *machine) enter(fn func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	home, err := os.Open(threadNetNS)
	if err != nil {
		return err
	}
	defer func() { _ = home.Close() }()
	// Leave only if the way back is open.
	if err := setNetNS(home); err != nil {
		return err
	}
	if err := setNetNS(m.net); err != nil {
		return err
	}
	defer func() {
		if err := setNetNS(home); err != nil {
			panic(fmt.Sprintf("lab: a thread is stuck in a host's network: %v", err))
		}
	}()
	return fn()
}

func setNetNS(ns *os.File) error {
	raw, err := ns.SyscallConn()
	if err != nil {
		return err
	}
	if closed := raw.Control(func(fd uintptr) { err = unix.Setns(int(fd), unix.CLONE_NEWNET) }); closed != nil {
		return ErrPoweredOff
	}
	return os.NewSyscallError("setns", err)
}

// halt kills everything that runs on the machine, daemons and orphans included.
func (m *machine) halt() error {
	defer func() { _ = m.net.Close() }()
	// Wait for a start in progress, so that the sweep sees its process.
	_ = m.onThread(func() error { close(m.halted); return nil })
	return await("the host's processes to end", func() (bool, error) {
		pids, err := m.pids()
		for _, pid := range pids {
			m.kill(pid)
		}
		return len(pids) == 0, err
	})
}

func (m *machine) kill(pid int) {
	// The handle pins the process, so the check after it rules out a reused ID.
	p, err := os.FindProcess(pid)
	if err != nil {
		return
	}
	defer func() { _ = p.Release() }()
	if m.runs(pid) {
		_ = p.Kill() // it may have ended by itself
	}
}

func (m *machine) pids() ([]int, error) {
	return findProcesses(func(pid int) bool { return pid != os.Getpid() && m.runs(pid) })
}

func (m *machine) runs(pid int) bool {
	ours, err := m.net.Stat()
	if err != nil {
		return false
	}
	theirs, err := os.Stat(fmt.Sprintf("/proc/%d/ns/net", pid))
	return err == nil && os.SameFile(ours, theirs)
}

// await polls for something that the kernel finishes in the background.
func await(what string, done func() (bool, error)) error {
	for deadline := time.Now().Add(20 * time.Second); time.Now().Before(deadline); time.Sleep(2 * time.Millisecond) {
		if ok, err := done(); ok || err != nil {
			return err
		}
	}
	return fmt.Errorf("timed out waiting for %s", what)
}
