package workers

import (
	"context"
	"net/netip"
	"slices"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"drover/internal/wakeup"
)

// A self-check costs both processes dozens of wake-ups, so an idle node makes
// few. A stuck worker shows sooner, and for free, by the clients that wait for it.
const (
	holderCheckEvery  = time.Second
	standbyCheckEvery = 2 * time.Second
	urgentCheckEvery  = 100 * time.Millisecond
	glanceEvery       = 10 * time.Millisecond
)

// Glance starts a self-check if a client waits in the queue of a listener on a
// held address. It never blocks, and is meant to be called at every heartbeat.
func (s *Supervisor) Glance(now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if now.Sub(s.glanced) < glanceEvery {
		return
	}
	s.glanced, s.queues = now, s.queues[:0]
	for _, socket := range s.sockets {
		ip := socket.Listen.Addr.Addr()
		_, held := slices.BinarySearchFunc(s.held, ip, netip.Addr.Compare)
		if held || ip.IsUnspecified() && slices.ContainsFunc(s.held, socket.Listen.Covers) {
			s.queues = append(s.queues, unix.PollFd{Fd: int32(socket.FD), Events: unix.POLLIN})
		}
	}
	if len(s.queues) == 0 {
		return
	}
	var noWait unix.Timespec
	waiting, _, errno := unix.RawSyscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&s.queues[0])), uintptr(len(s.queues)),
		uintptr(unsafe.Pointer(&noWait)), 0, 0, 0)
	if errno == 0 && waiting > 0 {
		wakeup.Raise(s.hurry)
	}
}

// rest waits for the next self-check.
func (s *Supervisor) rest(ctx context.Context, pause time.Duration) {
	began := time.Now()
	select {
	case <-ctx.Done():
	case <-time.After(pause):
	case <-s.hurry:
		time.Sleep(urgentCheckEvery - time.Since(began))
	}
}
