package accept

import (
	"net/netip"
	"time"

	"drover/internal/balancer/loop"
	"drover/internal/balancer/pool"
)

const (
	// lingerTime is how long a client that has everything may go on sending.
	lingerTime = 2 * time.Second
	// lingerPoll is needed as epoll does not report acknowledgements.
	lingerPoll = 100 * time.Millisecond
)

// lingerer is a connection to which nothing more will be said.
type lingerer struct {
	socket      loop.Socket
	ticket      Ticket
	timer       loop.Timer
	stall       time.Duration
	since       time.Duration // the client last took something
	undelivered int
}

// Linger takes over a socket, delivers what was sent on it, closes it and calls
// Done. Meanwhile it discards what arrives, since a close with data unread is a
// reset that could overtake the answer. A client that takes nothing for stall,
// unless that is 0, is reset.
func (t Ticket) Linger(socket loop.Socket, stall time.Duration) {
	c := &lingerer{socket: socket, ticket: t, stall: stall, since: t.Loop().Now()}
	c.socket.SetHandler(c)
	c.socket.CloseWrite()
	t.Loop().Schedule(&c.timer, lingerPoll, c)
	c.Ready(0)
}

func (c *lingerer) Ready(events loop.Events) {
	c.socket.Note(events)
	flushed := c.socket.Flush()
	if c.socket.Readable() {
		c.socket.Receive()
	}
	switch {
	case c.socket.Failed():
		c.Reset()
	case c.socket.Readable():
		c.socket.Yield()
	case flushed && c.socket.Drained() && c.socket.Unacknowledged() == 0:
		c.close()
	}
}

func (c *lingerer) Expire() {
	l := c.ticket.Loop()
	if undelivered := c.socket.Unacknowledged(); undelivered != c.undelivered {
		c.undelivered, c.since = undelivered, l.Now()
	}
	switch quiet := l.Now() - c.since; {
	case c.undelivered == 0 && c.socket.Flush() && (quiet >= lingerTime || c.socket.Drained()):
		c.close()
	case c.undelivered > 0 && c.stall > 0 && quiet >= c.stall:
		c.Reset()
	default:
		l.Schedule(&c.timer, lingerPoll, c)
	}
}

func (c *lingerer) LocalAddr() netip.AddrPort { return c.socket.LocalAddr() }

func (c *lingerer) SocketTo(*pool.Backend) *loop.Socket { return nil }

func (c *lingerer) Reset() {
	c.socket.Reset()
	c.close()
}

func (c *lingerer) close() {
	c.socket.Close()
	c.ticket.Loop().Cancel(&c.timer)
	c.ticket.Done()
}
