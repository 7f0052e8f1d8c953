package podlab

import (
	"fmt"
	"os"
	"os/exec"
	"syscall"

	"golang.org/x/sys/unix"

	"drover/internal/lab"
)

// Both scripts wait at descriptor 3 until they have been put in the machine's cgroups.
const (
	// The first process only collects orphans. When it ends, the kernel kills all the others.
	initScript = `read -r _ <&3 && mount -t proc proc /proc &&
		exec unshare --cgroup sh -c 'echo; exec env --ignore-signal=CHLD sleep infinity' 3<&-`
	commandScript = `read -r _ <&3 && exec nsenter --cgroup=/proc/1/ns/cgroup -- "$@" 3<&-`
)

// A boot is a machine from power-on to power-off: its namespaces, a thread
// that lives in them and starts its programs, and its cgroups.
type boot struct {
	jobs   chan func()
	halted chan struct{}
	top    cgroups
	leaf   cgroups // of the programs that the lab starts
}

// newBoot makes the thread, in the host's network and in fresh namespaces for mounts, the name and IPC.
func newBoot(host *lab.Host) (*boot, error) {
	b := &boot{jobs: make(chan func()), halted: make(chan struct{})}
	ready := make(chan error, 2)
	lab.OnDisposableThread(func() {
		ready <- host.Do(func() error {
			if err := unix.Unshare(unix.CLONE_NEWNS | unix.CLONE_NEWUTS | unix.CLONE_NEWIPC); err != nil {
				return fmt.Errorf("make namespaces: %w", err)
			}
			ready <- unix.Sethostname([]byte(host.Name))
			for {
				select {
				case job := <-b.jobs:
					job()
				case <-b.halted:
					return nil
				}
			}
		})
	})
	return b, <-ready
}

func (b *boot) onThread(fn func() error) error {
	result := make(chan error, 1)
	select {
	case b.jobs <- func() { result <- fn() }:
		return <-result
	case <-b.halted:
		return lab.ErrPoweredOff
	}
}

// startFirst starts the machine's first process, and has the thread start all later ones beside it.
func (b *boot) startFirst() error {
	var err error
	b.top, err = newCgroups()
	if err != nil {
		return err
	}
	said, say, err := os.Pipe()
	if err != nil {
		return err
	}
	defer said.Close()
	pidfd := -1
	cmd := exec.Command("/bin/sh", "-c", initScript)
	cmd.Stdout, cmd.Stderr = say, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWPID, Pdeathsig: unix.SIGKILL, Setsid: true, PidFD: &pidfd}
	_, err = b.start(cmd, b.top)
	_ = say.Close()
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(pidfd) }()
	if _, err := said.Read(make([]byte, 1)); err != nil {
		return fmt.Errorf("the first process has ended: %w", err)
	}
	b.leaf, err = b.top.delegate(cmd.Process.Pid)
	if err != nil {
		return err
	}
	return b.onThread(func() error { return os.NewSyscallError("setns", unix.Setns(pidfd, unix.CLONE_NEWPID)) })
}

// start runs one of the two scripts in the cgroups.
func (b *boot) start(cmd *exec.Cmd, in cgroups) (*Process, error) {
	gate, opener, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer gate.Close()
	defer opener.Close()
	cmd.ExtraFiles = []*os.File{gate}
	cmd.Dir = "/"
	cmd.Env = []string{"PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "HOME=" + home, "TMPDIR=/run/tmp"}
	if err := b.onThread(cmd.Start); err != nil {
		return nil, err
	}
	p := watch(cmd)
	if err := in.join(cmd.Process.Pid); err != nil {
		return nil, err
	}
	_, err = opener.WriteString("\n")
	return p, err
}

// halt ends the thread, and with it the first process and all the others.
func (b *boot) halt() error {
	close(b.halted)
	return b.top.remove()
}
