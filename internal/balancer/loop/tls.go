package loop

import (
	"crypto/tls"
	"errors"
	"io"
	"iter"
	"net"
	"time"
)

const (
	// handshakeShare is how long handshakes may hold up a part of a turn.
	handshakeShare = 5 * time.Millisecond
	// maxSealed bounds what a peer that never reads can make TLS answer by itself.
	maxSealed = 1 << 20
)

var errNoProgress = errors.New("the peer does not read")

// secure is the TLS of a socket. crypto/tls can resume a read that found nothing,
// but not a handshake, so that runs as a coroutine of the loop.
type secure struct {
	net.Conn // for the methods that crypto/tls never calls

	conn   *tls.Conn
	socket *Socket // set on each entry, since a Socket may be moved
	resume func() (struct{}, bool)
	stop   func()
	pause  func(struct{}) bool // set during the handshake
	more   bool                // conn may hold data that has left the kernel
	err    error
}

// wouldBlock is the one kind of error after which a tls.Conn can be read again.
type wouldBlock struct{}

func (wouldBlock) Error() string   { return "no data yet" }
func (wouldBlock) Timeout() bool   { return true }
func (wouldBlock) Temporary() bool { return true }

// Secure puts TLS on the socket: start is tls.Server or tls.Client. The handler
// must then call Handshake on each event, and nothing else, until it has
// succeeded or the socket has Failed. From then on the socket works as before.
func (s *Socket) Secure(start func(net.Conn, *tls.Config) *tls.Conn, config *tls.Config) {
	t := &secure{more: true}
	t.conn = start(t, config)
	t.resume, t.stop = iter.Pull(func(pause func(struct{}) bool) {
		t.pause = pause
		t.err = t.conn.Handshake()
		t.pause = nil
	})
	s.extend().tls = t
}

// Handshake advances the handshake, and reports whether it has succeeded. On a
// socket without TLS it has.
func (s *Socket) Handshake() bool {
	t := s.tls()
	if t == nil || t.resume == nil {
		return !s.failed
	}
	l := s.loop
	if time.Since(l.start)-l.partStart > handshakeShare {
		s.Yield()
		return false
	}
	s.Flush()
	t.socket = s
	_, waiting := t.resume()
	s.sendSealed()
	if waiting {
		return false
	}
	t.resume = nil
	if t.err != nil {
		s.fail()
	}
	return !s.failed
}

// TLS describes the handshake, or is nil if there was none.
func (s *Socket) TLS() *tls.ConnectionState {
	t := s.tls()
	if t == nil {
		return nil
	}
	state := t.conn.ConnectionState()
	return &state
}

func (s *Socket) tls() *secure {
	if s.extra == nil {
		return nil
	}
	return s.extra.tls
}

// Read gives crypto/tls what has arrived.
func (t *secure) Read(p []byte) (int, error) {
	for {
		s := t.socket
		switch {
		case len(s.extra.returned) > 0 && t.pause != nil:
			return s.extra.take(p), nil
		case s.drained:
			return 0, io.EOF
		case s.readable:
			if n := s.read(p); n > 0 {
				return n, nil
			}
		case t.pause == nil:
			return 0, wouldBlock{}
		case !t.pause(struct{}{}):
			return 0, net.ErrClosed
		}
	}
}

// Write gathers records, so that they leave in one system call.
func (t *secure) Write(p []byte) (int, error) {
	s := t.socket
	if s.backlog != nil && len(s.backlog.bytes) > maxSealed {
		s.fail()
		return 0, errNoProgress
	}
	s.loop.sealed = append(s.loop.sealed, p...)
	return len(p), nil
}

// SetWriteDeadline has nothing to do, as Write never waits.
func (t *secure) SetWriteDeadline(time.Time) error { return nil }

func (s *Socket) sendSealed() {
	l := s.loop
	if len(l.sealed) > 0 && !s.shut {
		s.sendRaw(l.sealed)
	}
	l.sealed = l.sealed[:0]
}

func (t *secure) send(s *Socket, p []byte) {
	t.socket = s
	if _, err := t.conn.Write(p); err != nil {
		s.fail()
	}
	s.sendSealed()
}

func (t *secure) receive(s *Socket, p []byte) (n int) {
	t.socket, t.more = s, true
	for n < len(p) && t.more {
		got, err := t.conn.Read(p[n:])
		n += got
		if err == nil {
			continue
		}
		t.more = false
		switch {
		case errors.Is(err, wouldBlock{}):
		case errors.Is(err, io.EOF):
			s.drained, s.finished = true, s.finished || !s.failed
		default:
			s.fail()
			s.drained, s.finished, t.err = true, false, err
		}
	}
	s.sendSealed()
	return n
}

// sayGoodbye sends close_notify, once.
func (t *secure) sayGoodbye(s *Socket) {
	if t.resume == nil && !s.failed {
		t.socket = s
		_ = t.conn.CloseWrite() // a failed write shows on the socket
		s.sendSealed()
	}
}

// end lets an unfinished handshake return.
func (t *secure) end(s *Socket) {
	t.socket = s
	t.stop()
	s.loop.sealed = s.loop.sealed[:0]
}
