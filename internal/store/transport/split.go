package transport

import (
	"context"
	"crypto/tls"
	"net"
	"time"

	"drover/internal/socket"
)

const (
	handshakeTimeout = 10 * time.Second
	// maxHandshakes bounds what connections without a certificate can tie up.
	maxHandshakes = 1024
)

// Split accepts connections until the listener closes, and hands each to the
// handler of the protocol that its TLS handshake settles on.
func Split(ctx context.Context, listener net.Listener, secure func(net.Conn) *tls.Conn, http, grpc func(net.Conn)) {
	socket.Handshakes(ctx, listener, maxHandshakes, handshakeTimeout, func(ctx context.Context, raw net.Conn) {
		switch conn := secure(raw); {
		case conn.HandshakeContext(ctx) != nil:
			conn.Close()
		case conn.ConnectionState().NegotiatedProtocol == GRPC:
			grpc(conn)
		default:
			http(conn)
		}
	})
}
