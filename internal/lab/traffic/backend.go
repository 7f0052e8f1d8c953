// Package traffic has both ends of a lab's connections: a backend that says who
// it is, and clients that measure what they go through. All run in this
// process, with their sockets on lab hosts.
package traffic

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"sync/atomic"
	"time"

	"drover/internal/lab"
	"drover/internal/wakeup"
)

// Backend is an HTTP server on a lab host.
//
//	/        answers with the host's name and the address the request came from
//	/echo    answers likewise, then sends back whatever it receives
//	/readyz  answers 200, or 503 after SetReady(false)
type Backend struct {
	name    string
	server  http.Server
	unready atomic.Bool
	closed  context.Context
	close   context.CancelFunc
}

// Serve starts a backend on an address such as ":8080". Close it even if its
// host has lost power.
func Serve(host *lab.Host, address string) (*Backend, error) {
	listener, err := host.Listen("tcp", address)
	if err != nil {
		return nil, err
	}
	b := &Backend{name: host.Name}
	b.closed, b.close = context.WithCancel(context.Background())
	mux := http.NewServeMux()
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) { b.introduce(w, r) })
	mux.HandleFunc("/echo", b.echo)
	mux.HandleFunc("/readyz", b.readyz)
	b.server.Handler = mux
	go func() { _ = b.server.Serve(listener) }() // it ends only by Stop or Close
	return b, nil
}

// SetReady switches the answer of /readyz. All else is served as before.
func (b *Backend) SetReady(ready bool) { b.unready.Store(!ready) }

// Stop ends as an API server does: it fails /readyz, serves for the notice
// period, stops listening and finishes its requests. Streams last until Close.
func (b *Backend) Stop(ctx context.Context, notice time.Duration) error {
	b.SetReady(false)
	if !wakeup.Sleep(ctx, notice) {
		return ctx.Err()
	}
	return b.server.Shutdown(ctx)
}

// Close ends the backend and all its connections at once.
func (b *Backend) Close() {
	b.close()
	_ = b.server.Close()
}

func (b *Backend) introduce(w io.Writer, r *http.Request) {
	peer, _ := netip.ParseAddrPort(r.RemoteAddr) // a TCP peer always has both
	_, _ = fmt.Fprintln(w, b.name, peer.Addr())
}

func (b *Backend) readyz(w http.ResponseWriter, _ *http.Request) {
	if b.unready.Load() {
		http.Error(w, "not ready", http.StatusServiceUnavailable)
	}
}

func (b *Backend) echo(w http.ResponseWriter, r *http.Request) {
	conn, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(b.closed, func() { _ = conn.Close() })()
	_, _ = io.WriteString(conn, "HTTP/1.0 200 OK\r\n\r\n")
	b.introduce(conn, r)
	// The wrappers keep io.Copy from splicing, which costs a pipe a stream.
	_, _ = io.CopyBuffer(struct{ io.Writer }{conn}, struct{ io.Reader }{buffered}, make([]byte, 512))
}
