package loop

import (
	"net/netip"

	"golang.org/x/sys/unix"

	"drover/internal/shortage"
)

// socketEvents are edge-triggered, so a socket is registered once for its life.
const socketEvents = unix.EPOLLIN | unix.EPOLLOUT | unix.EPOLLRDHUP | unix.EPOLLPRI | unix.EPOLLET

// Keepalive finds a dead peer after two minutes of silence.
const (
	keepaliveIdleSeconds     = 60
	keepaliveIntervalSeconds = 15
	keepaliveProbes          = 4
)

// Socket is a TCP connection on a loop. It remembers what epoll has said, so
// that no system call is spent on finding that there is nothing to do. Its
// handler must pass all events to Note. Errors are sticky: see Failed.
//
// The zero value is a closed socket.
type Socket struct {
	loop    *Loop // nil while closed
	backlog *backlog
	extra   *extra
	arrived uint64 // bytes
	fd      int32
	slot    Slot

	readable, writable bool
	// thorough is set once a short read no longer shows that nothing is left:
	// an end, an error or an urgent mark may wait behind it, with no new edge.
	thorough bool
	finished bool // a FIN was seen while all was well
	drained  bool
	closing  bool // a FIN is about to follow what is sent
	shutting bool // a FIN follows the backlog
	shut     bool
	failed   bool
}

// Adopt puts a connected, non-blocking socket on the loop. If that fails, it
// resets the connection.
func (l *Loop) Adopt(fd int, handler Handler) (Socket, error) {
	slot, err := l.Watch(fd, socketEvents, handler)
	if err != nil {
		Abort(fd)
		l.ReportShortage(shortage.Memory)
		return Socket{}, shortage.Memory
	}
	return Socket{loop: l, fd: int32(fd), slot: slot, writable: true}, nil
}

// SetHandler sends the socket's further events to another handler.
func (s *Socket) SetHandler(handler Handler) { s.loop.entries[s.slot.index].handler = handler }

// Yield has the handler called again in the next turn. A handler that stops with
// work left, to let others run, gets no new event for that work.
func (s *Socket) Yield() {
	if e := &s.loop.entries[s.slot.index]; !e.yielded {
		e.yielded = true
		s.loop.again = append(s.loop.again, s.slot)
	}
}

// Note records events.
func (s *Socket) Note(events Events) {
	if events&unix.EPOLLIN != 0 {
		s.readable = true
	}
	if events&unix.EPOLLOUT != 0 {
		s.writable = true
	}
	if events&(unix.EPOLLRDHUP|unix.EPOLLHUP|unix.EPOLLPRI) != 0 {
		s.readable, s.thorough = true, true
	}
	if events&unix.EPOLLERR != 0 {
		s.fail()
	}
	if events&unix.EPOLLRDHUP != 0 && !s.failed {
		s.finished = true
	}
}

// fail leaves the socket readable: what arrived before a reset can still be read.
func (s *Socket) fail() { s.failed, s.readable, s.thorough = true, true, true }

// Open reports whether the socket has been neither closed nor reset.
func (s *Socket) Open() bool { return s.loop != nil }

// Readable reports whether Receive may find something.
func (s *Socket) Readable() bool { return s.readable && !s.drained || s.extra.buffered() }

// Arrived is how many bytes have been read from the kernel.
func (s *Socket) Arrived() uint64 { return s.arrived }

// Recount starts Arrived anew, from what has been given back by Unreceive.
func (s *Socket) Recount() {
	s.arrived = 0
	if s.extra != nil {
		s.arrived = uint64(len(s.extra.returned))
	}
}

// Writable reports whether the kernel may take more data.
func (s *Socket) Writable() bool { return s.writable }

// Drained reports whether all that the peer will ever send has been received.
func (s *Socket) Drained() bool { return s.drained && !s.extra.buffered() }

// Finished reports whether the peer ended its data in good order, even if that
// end has not been read yet or the connection has failed since.
func (s *Socket) Finished() bool { return s.finished }

// Failed reports whether the connection was refused or reset, or has timed out.
func (s *Socket) Failed() bool { return s.failed }

// Err is why a connect or a handshake has Failed.
func (s *Socket) Err() error {
	if t := s.tls(); t != nil && t.err != nil {
		return t.err
	}
	if code, err := unix.GetsockoptInt(int(s.fd), unix.SOL_SOCKET, unix.SO_ERROR); err == nil && code != 0 {
		return unix.Errno(code)
	}
	return unix.ECONNRESET
}

// Receive reads once, up to BufferSize bytes. The result may be parsed and
// changed in place, and is valid until the next Receive on this loop.
func (s *Socket) Receive() []byte {
	scratch := s.loop.scratch[:]
	switch e := s.extra; {
	case e != nil && len(e.returned) > 0:
		return scratch[:e.take(scratch)]
	case e != nil && e.tls != nil:
		return scratch[:e.tls.receive(s, scratch)]
	}
	return scratch[:s.read(scratch)]
}

func (s *Socket) read(p []byte) int {
	n, errno := recv(s.fd, p)
	switch {
	case errno == unix.EAGAIN:
		s.readable = false
	case errno == unix.EINTR:
	case lacksMemory(errno):
		s.readable = false
		s.retryLater()
	case errno != 0:
		s.fail()
		s.drained = true
	case n == 0:
		s.drained = true
	default:
		s.readable = s.thorough || n == len(p)
		s.arrived += uint64(n)
		return n
	}
	return 0
}

// ExpectClose promises that CloseWrite or Close follows the next data at once, so
// that the last of it can share a packet with the FIN.
func (s *Socket) ExpectClose() { s.closing = true }

// CloseWrite sends a FIN, once, after all that Flush has yet to write.
func (s *Socket) CloseWrite() {
	if s.loop == nil || s.shut {
		return
	}
	if t := s.tls(); t != nil && !s.shutting {
		s.closing = true
		t.sayGoodbye(s)
	}
	s.shutting = true
	if s.backlog == nil {
		s.shut = true
		shutdownWrite(s.fd)
	}
}

// Unacknowledged is how many bytes the kernel still has to get to the peer.
func (s *Socket) Unacknowledged() int { return s.queued(unix.SIOCOUTQ) }

// Unread is how many bytes wait for Receive.
func (s *Socket) Unread() int { return s.queued(unix.SIOCINQ) }

func (s *Socket) queued(request uint) int {
	n, err := unix.IoctlGetUint32(int(s.fd), request)
	if err != nil {
		return 0
	}
	return int(n)
}

// LocalAddr is this end's address. Behind a transparent listener, it is the
// address that the client asked for.
func (s *Socket) LocalAddr() netip.AddrPort { return localAddress(s.fd) }

// TuneForLongLife turns on TCP keepalive. Short connections are spared these
// system calls. It also makes sure of TCP_NODELAY, which a connection lacks if
// it was queued before its listener was set up.
func (s *Socket) TuneForLongLife() {
	if s.loop == nil {
		return
	}
	for _, option := range [...]struct{ level, name, value int }{
		{unix.IPPROTO_TCP, unix.TCP_NODELAY, 1},
		{unix.IPPROTO_TCP, unix.TCP_KEEPIDLE, keepaliveIdleSeconds},
		{unix.IPPROTO_TCP, unix.TCP_KEEPINTVL, keepaliveIntervalSeconds},
		{unix.IPPROTO_TCP, unix.TCP_KEEPCNT, keepaliveProbes},
		{unix.SOL_SOCKET, unix.SO_KEEPALIVE, 1},
	} {
		_ = unix.SetsockoptInt(int(s.fd), option.level, option.name, option.value) // all are valid on TCP
	}
}

// Close ends the connection in good order, unless data from the peer is unread.
func (s *Socket) Close() {
	if s.loop != nil {
		if t := s.tls(); t != nil && !s.shutting {
			t.sayGoodbye(s)
		}
		closeSocket(s.fd)
		s.forget()
	}
}

// Reset ends the connection with a reset.
func (s *Socket) Reset() {
	if s.loop != nil {
		Abort(int(s.fd))
		s.forget()
	}
}

func (s *Socket) forget() {
	if t := s.tls(); t != nil {
		t.end(s)
	}
	s.dropBacklog()
	s.loop.release(s.slot)
	*s = Socket{fd: -1}
}
