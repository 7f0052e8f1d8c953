package transport

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"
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

// Pair returns the two ends of a buffered connection within this process.
func Pair() (net.Conn, net.Conn, error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, err
	}
	near, far := os.NewFile(uintptr(fds[0]), "near"), os.NewFile(uintptr(fds[1]), "far")
	defer near.Close()
	defer far.Close()
	a, err := net.FileConn(near)
	if err != nil {
		return nil, nil, err
	}
	b, err := net.FileConn(far)
	if err != nil {
		a.Close()
		return nil, nil, err
	}
	return a, b, nil
}
