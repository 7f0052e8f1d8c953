package tcp

import (
	"sync/atomic"
	"time"

	"drover/internal/balancer/accept"
	"drover/internal/balancer/dial"
	"drover/internal/balancer/loop"
	"drover/internal/balancer/pool"
)

const (
	// longLife is the age at which a connection gets TCP keepalive.
	longLife = time.Second
	// answerTimeout ends an Answer that its client does not take.
	answerTimeout = 5 * time.Second
)

// session is a client's connection and the one to its backend. It is all the
// memory that an idle connection holds.
type session struct {
	client clientEnd
	server end

	ticket  accept.Ticket
	counter *atomic.Int64 // nil if the session is not counted
	race    *dial.Race    // until there is a backend
	backend *pool.Backend
	visit   *visit // nil: no access log

	timer      loop.Timer
	idle       time.Duration // 0: no limit
	lastActive time.Duration

	answering   bool // there is no backend
	tunnel      bool // the backend has answered before the relay began
	tuned       bool
	ending      bool  // only the delivery of the last bytes is awaited
	undelivered int32 // while ending, as last seen
}

// end is one of a session's two sockets, and its handler.
type end struct {
	loop.Socket
	session *session
	bulk    bool // the last read filled the buffer
}

// clientEnd is an accept.Conn.
type clientEnd struct{ end }

var _ accept.Conn = (*clientEnd)(nil)

// newSession returns nil if the client had to be turned away.
func newSession(client accept.Client, idle time.Duration, counter *atomic.Int64) *session {
	s := &session{ticket: client.Ticket, idle: idle, counter: counter, lastActive: client.Loop().Now()}
	s.client.session, s.server.session = s, s
	var err error
	if s.client.Socket, err = client.Adopt(&s.client); err != nil {
		client.Done()
		return nil
	}
	if counter != nil {
		counter.Add(1)
	}
	return s
}

// Ready moves what can be moved.
func (e *end) Ready(events loop.Events) {
	e.Note(events)
	s := e.session
	s.lastActive = s.ticket.Loop().Now()
	switch {
	case s.race == nil:
		s.pump()
	case e.Failed():
		s.reset()
	}
}

// SocketTo returns the other end of the relay, if that leads to the backend.
func (e *clientEnd) SocketTo(backend *pool.Backend) *loop.Socket {
	if e.session.backend != backend {
		return nil
	}
	return &e.session.server.Socket
}

// Reset resets both sides.
func (e *clientEnd) Reset() { e.session.reset() }

// Connected starts the relay.
func (s *session) Connected(socket loop.Socket, backend *pool.Backend) {
	s.race, s.backend, s.server.Socket = nil, backend, socket
	s.server.SetHandler(&s.server)
	s.lastActive = s.ticket.Loop().Now()
	s.arm()
	s.pump()
}

// Unconnected tells the client that no backend took it.
func (s *session) Unconnected() { s.reset() }

// arm sets the timer. Traffic does not move it: Expire looks at lastActive.
func (s *session) arm() {
	l := s.ticket.Loop()
	idleLeft := s.lastActive + s.idle - l.Now()
	switch {
	case s.idle > 0 && (s.tuned || idleLeft < longLife):
		l.Schedule(&s.timer, idleLeft, s)
	case !s.tuned:
		l.Schedule(&s.timer, longLife, s)
	}
}

// Expire does whatever is due.
func (s *session) Expire() {
	if !s.tuned {
		s.tuned = true
		s.client.TuneForLongLife()
		s.server.TuneForLongLife()
	}
	switch {
	case s.idle > 0 && s.quiet() >= s.idle:
		s.reset() // a FIN would pass for the proper end of the data
	case s.ending:
		s.pump()
	default:
		s.arm()
	}
}

// quiet is how long nothing has happened.
func (s *session) quiet() time.Duration { return s.ticket.Loop().Now() - s.lastActive }

func (s *session) reset() {
	s.account()
	s.client.Socket.Reset()
	s.server.Reset()
	s.release()
}

func (s *session) close() {
	s.account()
	s.client.Close()
	s.server.Close()
	s.release()
}

func (s *session) release() {
	s.ticket.Loop().Cancel(&s.timer)
	if s.race != nil {
		s.race.Cancel()
	}
	if s.backend != nil {
		s.backend.Release()
	}
	if s.counter != nil {
		s.counter.Add(-1)
	}
	s.ticket.Done()
}
