// Package rawpoll lets an event loop sleep at the cost of one wake-up.
//
// Go's timers, channels and ordinary system calls each wake further threads of
// the runtime, whose monitor polls for 10 ms after a call that blocks. On a
// virtual machine that costs several percent of a core for a few dozen events a
// second. So a Sleeper parks its goroutine in the runtime's network poller, and
// makes only raw system calls that cannot block.
package rawpoll

import (
	"encoding/binary"
	"errors"
	"os"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Sleeper waits for descriptors or a time. Only Wake is safe for concurrent use.
type Sleeper struct {
	epoll       int
	timer, bell *os.File
	file        *os.File // epoll, as the runtime's poller knows it
	raw         syscall.RawConn
	timerFD     int
	bellFD      int
	// Descriptors are watched one event at a time, so that those of a busy loop do
	// not wake the runtime. fired lists the ones to watch again.
	fired  []unix.EpollEvent
	onPoll func(uintptr) bool
}

// New returns a sleeper that also wakes when one of the descriptors is readable.
func New(fds ...int) (*Sleeper, error) {
	epoll, err1 := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	timer, err2 := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_CLOEXEC)
	bell, err3 := unix.Eventfd(0, unix.EFD_CLOEXEC)
	err := errors.Join(err1, err2, err3, unix.SetNonblock(epoll, true))
	s := &Sleeper{
		epoll: epoll, timerFD: timer, bellFD: bell, fired: make([]unix.EpollEvent, 0, 8),
		file: os.NewFile(uintptr(epoll), "epoll"), timer: os.NewFile(uintptr(timer), "timer"), bell: os.NewFile(uintptr(bell), "bell"),
	}
	s.onPoll = s.poll
	if err == nil {
		s.raw, err = s.file.SyscallConn()
	}
	for _, fd := range append(fds, timer, bell) {
		if err == nil {
			err = s.Watch(fd)
		}
	}
	if err != nil {
		s.Close()
		return nil, os.NewSyscallError("setting up epoll", err)
	}
	return s, nil
}

// Watch adds a descriptor.
func (s *Sleeper) Watch(fd int) error {
	return unix.EpollCtl(s.epoll, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLONESHOT, Fd: int32(fd)})
}

// Ignore undoes Watch.
func (s *Sleeper) Ignore(fd int) error { return unix.EpollCtl(s.epoll, unix.EPOLL_CTL_DEL, fd, nil) }

// Forever is the duration of a sleep that only an event ends.
const Forever = time.Duration(1<<63 - 1)

// Sleep returns when a descriptor is readable, Wake has been called since the
// last Sleep returned, or d has passed. It may return sooner.
func (s *Sleeper) Sleep(d time.Duration) {
	var due unix.ItimerSpec // zero stops the timer
	if d != Forever {
		due.Value = unix.NsecToTimespec(int64(max(d, 1)))
	}
	// These calls fail only for a descriptor that has been closed or is ignored.
	_, _, _ = unix.RawSyscall6(unix.SYS_TIMERFD_SETTIME, uintptr(s.timerFD), 0, uintptr(unsafe.Pointer(&due)), 0, 0, 0)
	for i := range s.fired {
		event := &s.fired[i]
		event.Events = unix.EPOLLIN | unix.EPOLLONESHOT
		_, _, _ = unix.RawSyscall6(unix.SYS_EPOLL_CTL, uintptr(s.epoll), unix.EPOLL_CTL_MOD, uintptr(event.Fd), uintptr(unsafe.Pointer(event)), 0, 0)
	}
	s.fired = s.fired[:0]
	_ = s.raw.Read(s.onPoll)
	for _, event := range s.fired {
		if int(event.Fd) == s.bellFD {
			var count uint64
			_, _, _ = unix.RawSyscall(unix.SYS_READ, uintptr(s.bellFD), uintptr(unsafe.Pointer(&count)), 8)
		}
	}
}

func (s *Sleeper) poll(uintptr) bool {
	first := unsafe.Pointer(unsafe.SliceData(s.fired))
	n, _, errno := unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(s.epoll), uintptr(first), uintptr(cap(s.fired)), 0, 0, 0)
	if errno == 0 {
		s.fired = s.fired[:n]
	}
	return n != 0
}

// Wake ends the present or the next Sleep. After Close it does nothing.
func (s *Sleeper) Wake() { _, _ = s.bell.Write(binary.NativeEndian.AppendUint64(nil, 1)) }

// Close releases the sleeper, but not the descriptors that it watches.
func (s *Sleeper) Close() {
	s.file.Close()
	s.timer.Close()
	s.bell.Close()
}
