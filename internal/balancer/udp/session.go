package udp

import (
	"bytes"
	"container/list"
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"drover/internal/api"
	"drover/internal/balancer/loop"
	"drover/internal/balancer/pool"
	"drover/internal/shortage"
)

const (
	maxAttempts = 4 // at backends, for one datagram
	// maxKept is the largest datagram that is kept to be sent again.
	maxKept = 1500
)

// session is one client's flow and its socket towards a backend.
type session struct {
	flow
	relay   *Relay
	replyTo unix.Sockaddr
	source  []byte // the control message of an answer

	backend *pool.Backend
	fd      int
	slot    loop.Slot

	// A refusal proves that a datagram was not delivered, but does not say which.
	// So only a session's first datagram is sent again, while it is the only one.
	sent  bool
	first []byte
	tried []*pool.Backend

	place      *list.Element
	timer      loop.Timer
	lastActive time.Duration
}

// connect finds the session a backend that has not been tried.
func (s *session) connect() bool {
	for len(s.tried) < maxAttempts {
		backend := s.relay.pool.Pick(s.client.Addr(), s.tried, nil)
		if backend == nil {
			return false
		}
		err := s.attach(backend)
		if err == nil || shortage.Of(err) != shortage.None {
			return err == nil
		}
		s.tried = append(s.tried, backend)
	}
	return false
}

// move leaves a backend that should have no clients, if there is a better one. It
// reports whether the session can go on.
func (s *session) move() bool {
	withdrawn := s.backend.Withdrawn()
	other := s.relay.pool.Pick(s.client.Addr(), []*pool.Backend{s.backend}, nil)
	switch {
	case other == nil:
	case withdrawn || other.KeepsFlows():
		s.tried = nil // a flow that gets no answers has nothing else to clear it
		return s.attach(other) == nil || !withdrawn
	default:
		other.Release()
	}
	return !withdrawn
}

// attach replaces the session's backend, or else releases the new one.
func (s *session) attach(backend *pool.Backend) error {
	server := s.relay.server
	fd, err := server.open(backend.Addr(), s)
	var slot loop.Slot
	if err == nil {
		if slot, err = server.loop.Watch(fd, unix.EPOLLIN, s); err != nil {
			unix.Close(fd)
			err = shortage.Memory
		}
	}
	if err != nil {
		if kind := shortage.Of(err); kind != shortage.None {
			server.loop.ReportShortage(kind)
		} else {
			backend.Failed(err)
		}
		backend.Release()
		return err
	}
	s.detach()
	s.backend, s.fd, s.slot = backend, fd, slot
	server.sockets++
	backend.Count()
	return nil
}

func (s *session) detach() {
	if s.backend != nil {
		s.relay.server.loop.Unwatch(s.fd, s.slot)
		unix.Close(s.fd)
		s.relay.server.sockets--
		s.backend.Release()
		s.backend = nil
	}
}

func (s *session) touch() {
	s.lastActive = s.relay.server.loop.Now()
	s.relay.recent.MoveToBack(s.place)
}

func (s *session) send(data []byte) {
	s.first = nil
	if !s.sent && len(data) <= maxKept {
		s.first = bytes.Clone(data)
	}
	s.sent = true
	s.write(data)
}

// write drops a datagram that the kernel has no room for, as a router would.
func (s *session) write(data []byte) {
	switch _, err := unix.Write(s.fd, data); {
	case err == nil:
		s.backend.Carried(uint64(len(data)), 0)
	case refused(err): // that is news of an earlier datagram; this one has not left
		s.retry(err, data)
	}
}

// Ready passes answers back.
func (s *session) Ready(loop.Events) {
	buf := s.relay.server.buf[:]
	for range batch {
		n, err := unix.Read(s.fd, buf)
		if refused(err) {
			s.retry(err, s.first)
		}
		if err != nil {
			return
		}
		s.first, s.tried = nil, nil
		s.touch()
		s.backend.Carried(0, uint64(n))
		_, _ = unix.SendmsgN(s.listener.fd, buf[:n], s.source, s.replyTo, 0) // as in write
	}
}

func refused(err error) bool {
	return errors.Is(err, unix.ECONNREFUSED) || errors.Is(err, unix.EHOSTUNREACH) || errors.Is(err, unix.ENETUNREACH)
}

// retry sends data, which may be nil, to another backend, or ends the session.
func (s *session) retry(cause error, data []byte) {
	s.backend.Failed(cause)
	s.tried = append(s.tried, s.backend)
	if data != nil && s.connect() {
		s.write(data)
	} else {
		s.close()
	}
}

// Expire ends an idle session.
func (s *session) Expire() {
	l := s.relay.server.loop
	if left := s.lastActive + s.relay.idle - l.Now(); left > 0 {
		l.Schedule(&s.timer, left, s)
	} else {
		s.close()
	}
}

func (s *session) close() {
	r := s.relay
	r.server.loop.Cancel(&s.timer)
	s.detach()
	r.recent.Remove(s.place)
	delete(r.sessions, s.flow)
	r.count(func(*api.ClientStats) {})
}
