package httploop

import (
	"bytes"
	"errors"
	"net/netip"
	"time"

	"drover/internal/balancer/accept"
	"drover/internal/balancer/http1"
	"drover/internal/balancer/httpstd"
	"drover/internal/balancer/loop"
	"drover/internal/balancer/pool"
	"drover/internal/balancer/site"
)

// burst is how many steps a session takes before others have their turn.
const burst = 8

// session is a client's connection. It is all the memory that an idle one holds.
type session struct {
	client    loop.Socket // closed once the session has ended or been handed on
	loopState *loopState
	ticket    accept.Ticket
	facts     site.Client

	partial  []byte    // the start of a head
	exchange *exchange // nil between requests
	kept     *upstream // an idle connection that only this client may use

	timer loop.Timer
	wake  time.Duration // when the timer expires; 0 while it is not set
	since time.Duration // the last progress, or the start of the partial head

	served bool // a request has come
	tuned  bool
}

var _ accept.Conn = (*session)(nil)

func (s *session) Ready(events loop.Events) {
	s.note(&s.client, events)
	s.pump()
}

// note counts it as progress when a full socket takes data again.
func (s *session) note(socket *loop.Socket, events loop.Events) {
	full := !socket.Writable()
	socket.Note(events)
	if full && socket.Writable() {
		s.since = s.loopState.loop.Now()
	}
}

// pump does all that can be done now. The session may be gone afterwards.
func (s *session) pump() {
	more := true
	for steps := 0; more && s.client.Open(); steps++ {
		switch {
		case steps == burst:
			s.client.Yield()
			more = false
		case s.client.Failed():
			s.Reset()
		case s.exchange == nil:
			more = s.readRequest()
		default:
			more = s.exchange.step()
		}
	}
	if s.client.Open() {
		s.arm()
	}
}

// readRequest reports whether it has got anywhere.
func (s *session) readRequest() bool {
	switch {
	case !s.client.Flush():
		return s.client.Failed()
	case s.client.Drained():
		s.finish()
		return false
	case !s.client.Readable():
		return false
	}
	fresh := s.client.Receive()
	data := fresh
	if s.partial != nil {
		if s.partial = append(s.partial, fresh...); !worthParsing(s.partial, fresh) {
			return true
		}
		data = s.partial
	}
	switch err := s.loopState.head.ParseRequest(data); {
	case err == nil:
		s.partial = nil
		s.begin(data)
	case errors.Is(err, http1.ErrIncomplete):
		if s.partial == nil && len(data) > 0 && string(data) != "\r\n" {
			s.partial = bytes.Clone(data)
			if s.served {
				s.since = s.loopState.loop.Now()
			}
		}
	case !s.served && !s.facts.Secure && bytes.HasPrefix(data, []byte("PRI * HTTP/2.0\r\n")):
		s.handToStandard(data)
	default:
		s.newExchange().refuse(http1.Status(err), err)
	}
	return true
}

// worthParsing spares a head that trickles in from being parsed for each byte.
func worthParsing(all, fresh []byte) bool {
	return len(all) >= http1.MaxHead || bytes.IndexByte(fresh, '\n') >= 0
}

// handToStandard gives the connection away, with data that has been read from it.
func (s *session) handToStandard(data []byte) {
	s.client.Unreceive(data)
	httpstd.Serve(&s.loopState.proxy.Live, s.ticket, s.leave(), s.facts)
}

// finish closes the connection once the client has all that was sent to it.
func (s *session) finish() {
	s.ticket.Linger(s.leave(), s.loopState.proxy.Load().Timeouts.Stall)
}

func (s *session) LocalAddr() netip.AddrPort { return s.client.LocalAddr() }

// SocketTo leaves it to the upstream to be cut, so that the request can be answered.
func (s *session) SocketTo(*pool.Backend) *loop.Socket { return nil }

func (s *session) Reset() {
	client := s.leave()
	client.Reset()
	s.ticket.Done()
}

// leave ends the session. The caller takes over the socket and the ticket.
func (s *session) leave() loop.Socket {
	if s.exchange != nil {
		s.exchange.end(site.ErrGone)
	}
	if s.kept != nil {
		s.kept.discard()
	}
	s.loopState.loop.Cancel(&s.timer)
	s.loopState.proxy.Connections.Add(-1)
	client := s.client
	s.client = loop.Socket{}
	return client
}
