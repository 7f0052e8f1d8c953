package loop

import (
	"time"

	"golang.org/x/sys/unix"

	"drover/internal/shortage"
)

// descriptorLimit spares each connection a system call.
type descriptorLimit struct {
	ceiling int
	staleAt time.Duration // the limit can be changed from outside
}

// Affordable reports whether a connection may keep a descriptor that was just
// opened, or whether it came out of the process's reserve.
func (l *Loop) Affordable(fd int) bool {
	d := &l.descriptors
	if l.now >= d.staleAt {
		d.ceiling, d.staleAt = shortage.Client.Ceiling(), l.now+time.Second
	}
	return fd < d.ceiling
}

// ReportShortage tells the loop's owner that a client was turned away, or left waiting.
func (l *Loop) ReportShortage(kind shortage.Kind) { l.onShortage(kind) }

// memoryPause is how long a socket rests after the kernel had no memory for its data.
const memoryPause = 10 * time.Millisecond

func lacksMemory(errno unix.Errno) bool { return errno == unix.ENOMEM || errno == unix.ENOBUFS }

// retry is an event that epoll will not send.
type retry struct {
	loop  *Loop
	slot  Slot
	timer Timer
}

// retryLater follows a read or write that the kernel had no memory for. The
// connection itself is unharmed.
func (s *Socket) retryLater() {
	l := s.loop
	l.ReportShortage(shortage.Memory)
	if e := &l.entries[s.slot.index]; !e.retrying {
		e.retrying = true
		r := &retry{loop: l, slot: s.slot}
		l.Schedule(&r.timer, memoryPause, r)
	}
}

func (r *retry) Expire() {
	if e := &r.loop.entries[r.slot.index]; e.generation == r.slot.generation {
		e.retrying = false
		e.handler.Ready(unix.EPOLLIN | unix.EPOLLOUT)
	}
}
