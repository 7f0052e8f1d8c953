package web

import (
	"io"
	"net"
	"net/netip"
	"sync"
	"time"

	"drover/internal/web/access"
)

// The limits on a port's connections. One client cannot take them all.
const (
	maxConnections = 512
	maxPerClient   = 64
)

// connCounter counts a port's connections.
type connCounter struct {
	mu       sync.Mutex
	total    int
	byClient map[netip.Prefix]int
}

// take returns nil, and closes the connection, if there is no room for it.
func (s *connCounter) take(conn net.Conn) *countedConn {
	client := access.Client(ipOf(conn.RemoteAddr().String()))
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.total >= maxConnections || s.byClient[client] >= maxPerClient {
		conn.Close()
		return nil
	}
	if s.byClient == nil {
		s.byClient = map[netip.Prefix]int{}
	}
	s.total++
	s.byClient[client]++
	return &countedConn{Conn: conn, leave: sync.OnceFunc(func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.total--
		s.byClient[client]--
		if s.byClient[client] == 0 {
			delete(s.byClient, client)
		}
	})}
}

// countedConn is a connection that counts until it is closed.
type countedConn struct {
	net.Conn
	leave  func()
	peeked []byte
}

// peek returns the first byte, and leaves it to be read.
func (c *countedConn) peek(within time.Duration) (byte, error) {
	_ = c.SetReadDeadline(time.Now().Add(within)) // if these fail, so does the read
	c.peeked = make([]byte, 1)
	_, err := io.ReadFull(c.Conn, c.peeked)
	_ = c.SetReadDeadline(time.Time{})
	return c.peeked[0], err
}

func (c *countedConn) Read(b []byte) (int, error) {
	if len(c.peeked) == 0 {
		return c.Conn.Read(b)
	}
	n := copy(b, c.peeked)
	c.peeked = c.peeked[n:]
	return n, nil
}

func (c *countedConn) Close() error {
	c.leave()
	return c.Conn.Close()
}
