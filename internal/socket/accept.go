// Package socket has the ways of listening and accepting that several parts share.
package socket

import (
	"context"
	"errors"
	"iter"
	"net"
	"sync"
	"time"
)

// acceptPause is the wait after a failed accept, which is short of descriptors or memory.
const acceptPause = 100 * time.Millisecond

// Accepted yields a listener's connections until it is closed.
func Accepted(listener net.Listener) iter.Seq[net.Conn] {
	return func(yield func(net.Conn) bool) {
		for {
			conn, err := listener.Accept()
			switch {
			case errors.Is(err, net.ErrClosed):
				return
			case err != nil:
				time.Sleep(acceptPause)
			case !yield(conn):
				return
			}
		}
	}
}

// Handshakes runs shake for each connection, until the listener is closed and all have
// returned. The context of one ends after timeout, or when most newer ones have come:
// so idle connections tie up little, and lock nobody out.
func Handshakes(ctx context.Context, listener net.Listener, most int, timeout time.Duration, shake func(context.Context, net.Conn)) {
	var shaking sync.WaitGroup
	defer shaking.Wait()
	var pending []context.CancelFunc // the oldest first
	for conn := range Accepted(listener) {
		if len(pending) == most {
			pending[0]()
			pending = pending[1:]
		}
		ctx, cancel := context.WithTimeout(ctx, timeout)
		pending = append(pending, cancel)
		shaking.Go(func() {
			defer cancel()
			shake(ctx, conn)
		})
	}
}
