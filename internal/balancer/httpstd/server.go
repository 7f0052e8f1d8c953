// Package httpstd proxies with the standard library whatever has HTTP/2 on one
// side or both, gRPC included.
package httpstd

import (
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"drover/internal/balancer/accept"
	"drover/internal/balancer/http1"
	"drover/internal/balancer/loop"
	"drover/internal/balancer/site"
)

const (
	maxStreams = 250
	// window is how much a sender may have on its way on one stream, and so how
	// much a slow receiver makes drover hold.
	window = 256 << 10
)

// client is a client's connection, and the connections to backends made for it.
type client struct {
	live  *site.Live
	loop  *loop.Loop
	facts site.Client
	// bodyAskedAt is when the latest read of a request's body began.
	bodyAskedAt atomic.Pointer[time.Time]

	mu        sync.Mutex
	upstreams []*upstream
	gone      bool
}

// Serve takes over a client's socket and ticket. It runs on the client's loop. The
// client begins with the preface of HTTP/2, or with one request that package
// http1 has passed.
func Serve(live *site.Live, ticket accept.Ticket, socket loop.Socket, facts site.Client) {
	timeouts := live.Load().Timeouts
	c := &client{live: live, loop: ticket.Loop(), facts: facts}
	ctx, cancel := context.WithCancel(context.Background())
	b := &bridge{loop: c.loop, socket: socket, ticket: &ticket, stall: timeouts.Stall}
	b.ended = func() {
		live.Connections.Add(-1)
		cancel()
		go c.closeUpstreams()
	}
	live.Connections.Add(1)
	b.start()
	server := &http.Server{
		Handler: c, Protocols: new(http.Protocols), ErrorLog: log.New(io.Discard, "", 0),
		MaxHeaderBytes: http1.MaxHead, ReadHeaderTimeout: timeouts.Header, IdleTimeout: timeouts.KeepAlive,
		BaseContext:                  func(net.Listener) context.Context { return ctx },
		DisableGeneralOptionsHandler: true,
		HTTP2: &http.HTTP2Config{
			MaxConcurrentStreams: maxStreams, MaxReadFrameSize: 16 << 10,
			MaxReceiveBufferPerStream: window, MaxReceiveBufferPerConnection: 8 * window,
		},
	}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetUnencryptedHTTP2(true) // any TLS lies beneath the bridge
	go func() {
		_ = server.Serve(&single{conn{b}}) // it returns at once, and the connection lives on
	}()
}

// single is a listener with one connection.
type single struct{ conn net.Conn }

func (s *single) Accept() (net.Conn, error) {
	conn := s.conn
	s.conn = nil
	if conn == nil {
		return nil, net.ErrClosed
	}
	return conn, nil
}

func (s *single) Close() error   { return nil }
func (s *single) Addr() net.Addr { return &net.TCPAddr{} }
