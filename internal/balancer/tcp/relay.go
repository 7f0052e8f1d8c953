package tcp

import (
	"time"

	"drover/internal/balancer/loop"
)

const (
	// burst is how many reads one direction gets before other sessions have
	// their turn.
	burst = 4

	// What came before a reset is delivered before the reset is passed on. These
	// say how long the receiver may take nothing of it: briefly for a stream
	// that was broken off, and long for one that had been completed.
	brokenGrace    = time.Second
	completedGrace = 10 * time.Minute

	// Epoll does not report acknowledgements, so an ending session polls.
	minPoll = 2 * time.Millisecond
	maxPoll = time.Second
)

// pump moves data both ways, and then passes on any end or reset. The session
// may be gone afterwards.
func (s *session) pump() {
	client, server := &s.client.end, &s.server
	clientFlushed := forward(server, client)
	serverHasAll := s.answering || (forward(client, server) && client.Drained())
	if server.Failed() && server.Readable() {
		// A write has just failed. The backend may have said why.
		clientFlushed = forward(server, client)
	}
	clientHasAll := clientFlushed && (server.Drained() || s.answering)

	switch {
	case client.Failed() && (server.Failed() || s.answering):
		s.reset()
	case client.Failed():
		s.passReset(client, server, serverHasAll)
	case server.Failed():
		s.passReset(server, client, clientHasAll)
	case clientHasAll && serverHasAll && s.delivered(client):
		s.close()
	default:
		if clientHasAll {
			client.CloseWrite()
		}
		if serverHasAll {
			server.CloseWrite()
		}
	}
}

// forward moves data one way, and reports whether nothing is left over. A small
// message costs one read and one write.
func forward(from, to *end) (flushed bool) {
	if from.Finished() {
		to.ExpectClose()
	}
	for range burst {
		if !to.Flush() {
			return false
		}
		if !from.Readable() {
			return true
		}
		if from.bulk && from.SpliceTo(&to.Socket) {
			continue
		}
		data := from.Receive()
		from.bulk = len(data) == loop.BufferSize
		to.Send(data)
	}
	from.Yield()
	return false
}

// passReset resets the session once the surviving side has what the failed one
// sent, such as the error message of a server that then hung up.
func (s *session) passReset(failed, survivor *end, hasAll bool) {
	if failed.Finished() && hasAll {
		survivor.CloseWrite()
	}
	// A survivor that sends in earnest may be stuck in a write, and never read.
	grace := brokenGrace
	if failed.Finished() && survivor.Unread() < loop.BufferSize {
		grace = completedGrace
	}
	if (s.delivered(survivor) && hasAll) || s.quiet() >= grace {
		s.reset()
	}
}

// delivered reports whether the peer has acknowledged all that was sent to it.
// Until then the session stays and counts, for a drain must not end, and take
// the address away, while the kernel still sends. The timer pumps again.
func (s *session) delivered(to *end) bool {
	l := s.ticket.Loop()
	undelivered := int32(to.Unacknowledged())
	if !s.ending || undelivered != s.undelivered {
		s.ending, s.undelivered, s.lastActive = true, undelivered, l.Now()
	}
	l.Schedule(&s.timer, min(max(s.quiet()/4, minPoll), maxPoll), s)
	return undelivered == 0
}
