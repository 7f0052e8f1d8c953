package serve

import (
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// udpSocket is served by one goroutine. It stays out of the runtime's poller,
// which would be woken by every reply that leaves, to say that there is room.
type udpSocket struct {
	server  *Server
	fd      int
	wake    int // an eventfd, written on retirement
	retired atomic.Bool
	pending sync.WaitGroup
	batch   *batch
	query   *Query // for the next packet
	denials denials
}

func (s *Server) serveUDP(file *os.File) (retire func(), err error) {
	u := &udpSocket{server: s, batch: newBatch(), query: new(Query)}
	if u.fd, err = takeUDP(file); err != nil {
		return nil, err
	}
	if u.wake, err = unix.Eventfd(0, unix.EFD_CLOEXEC); err != nil {
		return nil, errors.Join(err, unix.Close(u.fd))
	}
	woken := make(chan struct{})
	s.running.Go(func() {
		u.run()
		<-woken
		u.pending.Wait()
		unix.Close(u.wake)
		unix.Close(u.fd)
	})
	return func() {
		u.retired.Store(true)
		_, _ = unix.Write(u.wake, []byte{1, 0, 0, 0, 0, 0, 0, 1}) // any count but 0; it cannot fail
		close(woken)
	}, nil
}

func (u *udpSocket) run() {
	events := []unix.PollFd{{Fd: int32(u.fd), Events: unix.POLLIN}, {Fd: int32(u.wake), Events: unix.POLLIN}}
	for !u.retired.Load() {
		n := u.batch.receive(u.fd)
		for i := range n {
			s := &u.batch.slots[i]
			u.answer(s, s.query[:u.batch.in[i].size])
		}
		u.batch.flush(u.fd)
		switch {
		case n == 0:
			_, _ = unix.Ppoll(events, nil, nil) // after a signal, the next round waits again
		case n > 1 && n < batchSize:
			gather()
		}
	}
}

// gather lets the next batch fill for some tens of microseconds. When queries
// come this fast, to be woken for each would cost as much as to answer it.
func gather() {
	pause := unix.Timespec{Nsec: 10_000} // and the kernel's timer slack
	_, _, _ = unix.RawSyscall(unix.SYS_NANOSLEEP, uintptr(unsafe.Pointer(&pause)), 0, 0)
}

func (u *udpSocket) answer(s *slot, packet []byte) {
	q := u.query
	*q = Query{Client: s.peer.ip()}
	switch rest, ok := u.server.answer(q, packet); {
	case !ok:
	case rest != nil:
		to := s.peer
		u.query = new(Query)
		u.server.finish(&u.pending, q, rest, func() { u.sendLate(q, &to) })
	default:
		if reply := q.packAfter(s.reply[:], &u.denials); reply != nil {
			u.batch.queue(s, reply)
		}
	}
}

func (u *udpSocket) sendLate(q *Query, to *peer) {
	if reply := q.pack(nil); reply != nil {
		messages := make([]message, 1)
		messages[0].point(to, new(unix.Iovec), reply)
		sendAll(u.fd, messages)
	}
}
