package httpstd

import (
	"bytes"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"sync"
	"syscall"
	"time"

	"drover/internal/balancer/accept"
	"drover/internal/balancer/loop"
	"drover/internal/balancer/pool"
)

var errIdle = errors.New("silent for too long")

// bridge lends a socket to goroutines. The socket stays on its loop, where it can
// be cut and counted like any other. Each direction buffers about one read.
type bridge struct {
	// These belong to the loop.
	loop    *loop.Loop
	socket  loop.Socket
	ticket  *accept.Ticket // of a client
	backend *pool.Backend  // of a backend
	idle    time.Duration  // how long nothing may move; 0: no limit
	stall   time.Duration  // how long the peer may take nothing; 0: no limit
	ended   func()
	timer   loop.Timer
	since   time.Duration

	mu       sync.Mutex
	changed  sync.Cond
	in, out  bytes.Buffer
	readErr  error // follows in
	writeErr error
	closed   bool
	posted   bool
	held     bool // the loop has stopped reading for lack of room
	deadline time.Time
	alarm    *time.Timer
}

// start takes over the socket. It runs on the loop.
func (b *bridge) start() {
	b.changed.L, b.since = &b.mu, b.loop.Now()
	b.socket.SetHandler(b)
	b.socket.TuneForLongLife()
	b.socket.Yield()
	b.Expire()
}

func (b *bridge) Ready(events loop.Events) {
	if !b.socket.Open() {
		return
	}
	b.socket.Note(events)
	if events != 0 && b.socket.Writable() {
		b.since = b.loop.Now()
	}
	if closed, broken := b.move(); broken {
		b.Reset()
	} else if closed {
		b.close()
	}
}

func (b *bridge) move() (closed, broken bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	defer b.changed.Broadcast()
	s := &b.socket
	b.posted = false
	if (s.Flush() || b.closed) && b.out.Len() > 0 {
		s.Send(b.out.Next(b.out.Len()))
		b.since = b.loop.Now()
	}
	for s.Readable() && b.in.Len() < loop.BufferSize {
		b.in.Write(s.Receive())
	}
	b.held = s.Readable()
	if s.Drained() && !s.Failed() && b.readErr == nil {
		b.readErr = io.EOF
	}
	return b.closed, s.Failed() && !b.held
}

func (b *bridge) Expire() {
	quiet, next := b.loop.Now()-b.since, time.Hour
	if b.idle > 0 {
		next = b.idle - quiet
	}
	if b.stall > 0 && b.socket.Writable() {
		next = min(next, b.stall)
	} else if b.stall > 0 {
		next = min(next, b.stall-quiet)
	}
	if next > 0 {
		b.loop.Schedule(&b.timer, next, b)
	} else {
		b.fail(errIdle)
	}
}

func (b *bridge) close() {
	if b.ticket != nil {
		b.ticket.Linger(b.socket, b.stall)
		b.socket = loop.Socket{}
	}
	b.socket.Close()
	b.end(net.ErrClosed)
}

func (b *bridge) fail(err error) {
	b.socket.Reset()
	b.end(err)
	if b.ticket != nil {
		b.ticket.Done()
	}
}

func (b *bridge) end(err error) {
	b.loop.Cancel(&b.timer)
	b.mu.Lock()
	b.readErr, b.writeErr = err, err
	b.mu.Unlock()
	b.changed.Broadcast()
	b.ended()
}

// Reset is part of accept.Conn, like the next two.
func (b *bridge) Reset() { b.fail(syscall.ECONNRESET) }

func (b *bridge) SocketTo(backend *pool.Backend) *loop.Socket {
	if b.backend != backend {
		return nil
	}
	return &b.socket
}

func (b *bridge) LocalAddr() netip.AddrPort {
	if b.ticket == nil {
		return netip.AddrPort{}
	}
	return b.socket.LocalAddr()
}

// post has the loop look at the bridge. The caller holds b.mu.
func (b *bridge) post() {
	if !b.posted {
		b.posted = true
		b.loop.Post(func() { b.Ready(0) })
	}
}

func (b *bridge) timedOut() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return errors.Is(b.writeErr, errIdle)
}

// conn is the goroutines' side of a bridge. Writes have no deadline but the
// bridge's own.
type conn struct{ b *bridge }

func (c conn) Read(p []byte) (int, error) {
	b := c.b
	b.mu.Lock()
	defer b.mu.Unlock()
	for ; ; b.changed.Wait() {
		switch {
		case b.closed:
			return 0, net.ErrClosed
		case b.in.Len() > 0:
			if b.held && b.in.Len() <= len(p) {
				b.post()
			}
			return b.in.Read(p)
		case b.readErr != nil:
			return 0, b.readErr
		case !b.deadline.IsZero() && !time.Now().Before(b.deadline):
			return 0, os.ErrDeadlineExceeded
		}
	}
}

func (c conn) Write(p []byte) (int, error) {
	b := c.b
	b.mu.Lock()
	defer b.mu.Unlock()
	for ; ; b.changed.Wait() {
		switch {
		case b.closed:
			return 0, net.ErrClosed
		case b.writeErr != nil:
			return 0, b.writeErr
		case b.out.Len() < loop.BufferSize:
			b.post()
			return b.out.Write(p)
		}
	}
}

func (c conn) Close() error {
	b := c.b
	b.mu.Lock()
	defer b.mu.Unlock()
	b.closed = true
	b.post()
	b.changed.Broadcast()
	return nil
}

func (c conn) SetReadDeadline(t time.Time) error {
	b := c.b
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.alarm != nil {
		b.alarm.Stop()
	}
	b.deadline = t
	if !t.IsZero() {
		b.alarm = time.AfterFunc(time.Until(t), func() {
			b.mu.Lock()
			defer b.mu.Unlock()
			b.changed.Broadcast()
		})
	}
	return nil
}

func (c conn) SetDeadline(t time.Time) error    { return c.SetReadDeadline(t) }
func (c conn) SetWriteDeadline(time.Time) error { return nil }
func (c conn) LocalAddr() net.Addr              { return &net.TCPAddr{} }
func (c conn) RemoteAddr() net.Addr             { return &net.TCPAddr{} }
