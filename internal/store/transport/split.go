package transport

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"time"
)

const (
	handshakeTimeout = 10 * time.Second
	// maxHandshakes bounds what connections without a certificate can tie up.
	maxHandshakes = 1024
)

// Split accepts connections until the listener closes, and hands each to the
// handler of the protocol that its TLS handshake settles on. It ends the oldest
// handshake to make room for a new one, so idle connections lock nobody out.
func Split(ctx context.Context, listener net.Listener, secure func(net.Conn) *tls.Conn, http, grpc func(net.Conn)) {
	var pending [maxHandshakes]context.CancelFunc
	for next := 0; ; next = (next + 1) % len(pending) {
		raw, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			time.Sleep(100 * time.Millisecond) // out of file descriptors
			continue
		}
		if pending[next] != nil {
			pending[next]()
		}
		ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
		pending[next] = cancel
		go func() {
			defer cancel()
			switch conn := secure(raw); {
			case conn.HandshakeContext(ctx) != nil:
				conn.Close()
			case conn.ConnectionState().NegotiatedProtocol == GRPC:
				grpc(conn)
			default:
				http(conn)
			}
		}()
	}
}
