package web

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"drover/internal/config"
	"drover/internal/inbox"
	"drover/internal/socket"
)

const (
	// patience is for a client's first byte, its request's head, and its next request.
	patience = 5 * time.Second
	// After lifetime a connection takes no further request, so that a browser
	// follows a floating address, and does not keep its former holder draining.
	lifetime = 5 * time.Second
)

// port is an HTTP server on listeners that may change.
type port struct {
	what        string
	listen      listenFunc
	server      *http.Server
	queue       *inbox.Listener
	connCounter connCounter
	tls         atomic.Pointer[tls.Config] // nil: plain HTTP only

	wanted    []config.Listen
	listeners map[config.Endpoint]net.Listener
}

type listenFunc func(config.Endpoint) (net.Listener, error)

type openedKey struct{}

func newPort(log *slog.Logger, what string, handler http.Handler, listen listenFunc) *port {
	p := &port{what: what, listen: listen, queue: inbox.New(), listeners: map[config.Endpoint]net.Listener{}}
	p.server = &http.Server{
		ReadHeaderTimeout: patience, IdleTimeout: patience, WriteTimeout: time.Minute, MaxHeaderBytes: 32 << 10,
		ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelDebug),
		ConnContext: func(ctx context.Context, _ net.Conn) context.Context {
			return context.WithValue(ctx, openedKey{}, time.Now())
		},
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if opened, _ := r.Context().Value(openedKey{}).(time.Time); time.Since(opened) > lifetime {
				w.Header().Set("Connection", "close")
			}
			if r.ContentLength != 0 { // also a body that nobody wants is waited for
				_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(6 * patience))
			}
			handler.ServeHTTP(w, r)
		}),
	}
	go func() { _ = p.server.Serve(p.queue) }() // it ends only by Shutdown
	return p
}

// want closes the listeners that are not among listens. Call open for the rest.
func (p *port) want(listens []config.Listen, cert *tls.Certificate) {
	p.wanted = listens
	if cert == nil {
		p.tls.Store(nil)
	} else {
		p.tls.Store(&tls.Config{Certificates: []tls.Certificate{*cert}, NextProtos: []string{"http/1.1"}})
	}
	for endpoint, listener := range p.listeners {
		if !slices.ContainsFunc(listens, func(l config.Listen) bool { return l.Endpoint == endpoint }) {
			listener.Close()
			delete(p.listeners, endpoint)
		}
	}
}

// open opens the listeners that are missing, and says which still are.
func (p *port) open() (failures []error) {
	for _, l := range p.wanted {
		if p.listeners[l.Endpoint] != nil {
			continue
		}
		listener, err := p.listen(l.Endpoint)
		if err != nil {
			failures = append(failures, fmt.Errorf("cannot listen on %s for %s: %w", l.Describe(), p.what, err))
			continue
		}
		p.listeners[l.Endpoint] = listener
		go p.accept(listener)
	}
	return failures
}

func (p *port) accept(listener net.Listener) {
	for raw := range socket.Accepted(listener) {
		if conn := p.connCounter.take(raw); conn != nil {
			go p.greet(conn)
		}
	}
}

// greet tells TLS from plain HTTP, which gets a redirect instead of a riddle.
func (p *port) greet(conn *countedConn) {
	const handshakeRecord = 0x16
	first, err := conn.peek(patience)
	settings := p.tls.Load()
	switch {
	case err != nil:
		conn.Close()
	case first == handshakeRecord && settings != nil:
		p.queue.Put(tls.Server(conn, settings))
	default:
		p.queue.Put(conn)
	}
}

// close stops listening, and waits for the requests under way.
func (p *port) close(ctx context.Context) {
	p.want(nil, nil)
	_ = p.server.Shutdown(ctx) // the process ends either way
}
