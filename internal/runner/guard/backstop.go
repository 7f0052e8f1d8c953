package guard

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"drover/internal/lease"
)

// The kernel ends a replica's processes when their guard cannot: a backstop
// kills a guard that is frozen past the lease, and a tripwire kills the
// replica's process group when its guard dies.

// backstop is a timer that sends this process SIGKILL. A nil one does nothing.
type backstop struct{ id int32 }

func newBackstop() *backstop {
	// struct sigevent: a pointer's worth of value, the signal, SIGEV_SIGNAL (0).
	event := struct {
		_      uintptr
		signal int32
		_      [64]byte
	}{signal: int32(unix.SIGKILL)}
	b := &backstop{}
	_, _, errno := unix.Syscall(unix.SYS_TIMER_CREATE, unix.CLOCK_BOOTTIME, uintptr(unsafe.Pointer(&event)), uintptr(unsafe.Pointer(&b.id)))
	if errno != 0 {
		return nil // the guard itself still keeps the lease
	}
	return b
}

func (b *backstop) set(at lease.Instant) {
	if b != nil {
		spec := unix.ItimerSpec{Value: unix.NsecToTimespec(int64(at))}
		_, _, _ = unix.Syscall6(unix.SYS_TIMER_SETTIME, uintptr(b.id), unix.TIMER_ABSTIME, uintptr(unsafe.Pointer(&spec)), 0, 0, 0)
	}
}

func (b *backstop) close() {
	if b != nil {
		_, _, _ = unix.Syscall(unix.SYS_TIMER_DELETE, uintptr(b.id), 0, 0)
	}
}

// tripwire makes the kernel kill a process group when this process ends, or
// when release is called. Closing one end of a pipe signals the owner of the
// other (fcntl(2), F_SETSIG), and the kernel remembers the group, not its number.
func tripwire(group int) (release func(), err error) {
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return func() {}, err
	}
	for _, fd := range ends {
		for _, setting := range [][2]int{{unix.F_SETOWN, -group}, {unix.F_SETSIG, int(unix.SIGKILL)}, {unix.F_SETFL, unix.O_ASYNC}} {
			_, failure := unix.FcntlInt(uintptr(fd), setting[0], setting[1])
			err = errors.Join(err, failure)
		}
	}
	return func() {
		unix.Close(ends[0])
		unix.Close(ends[1])
	}, err
}

// tether is tripwire for a container. The kernel does not deliver a tripwire's
// signal to the first process of a PID namespace, so a shell waits for the pipe
// to close and sends one. Its descriptor 3 rules out a reused process ID.
func tether(pid int) (release func(), err error) {
	identity, err := os.Open(fmt.Sprint("/proc/", pid))
	if err != nil {
		return nil, err
	}
	defer identity.Close()
	cmd := exec.Command("/bin/sh", "-c", `read -r _; test -e /proc/self/fd/3/stat && kill -KILL "$0"`, strconv.Itoa(pid))
	cmd.Env, cmd.ExtraFiles, cmd.SysProcAttr = []string{}, []*os.File{identity}, &syscall.SysProcAttr{Setsid: true}
	pipe, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	return func() {
		pipe.Close()
		go func() { _ = cmd.Wait() }()
	}, cmd.Start()
}
