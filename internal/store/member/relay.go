package member

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"sync"
	"time"
)

// Relay carries etcd's outgoing peer connections. etcd has no hook for dialing,
// so each peer's URL is a Unix socket in the process's working folder, and the
// relay finds out where that peer is today.
type Relay struct {
	Dial func(context.Context, Seat) (net.Conn, error)

	mu        sync.Mutex
	listeners map[Seat]net.Listener
}

// Serve makes exactly these seats reachable.
func (r *Relay) Serve(ctx context.Context, seats []Seat) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.listeners == nil {
		r.listeners = map[Seat]net.Listener{}
	}
	for seat, listener := range r.listeners {
		if !slices.Contains(seats, seat) {
			listener.Close()
			delete(r.listeners, seat)
		}
	}
	for _, seat := range seats {
		if r.listeners[seat] != nil {
			continue
		}
		_ = os.Remove(seat.socket()) // left by a crash
		listener, err := net.Listen("unix", seat.socket())
		if err != nil {
			return err
		}
		r.listeners[seat] = listener
		go r.accept(ctx, listener, seat)
	}
	return nil
}

func (r *Relay) accept(ctx context.Context, listener net.Listener, seat Seat) {
	for {
		local, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			time.Sleep(100 * time.Millisecond) // out of file descriptors
			continue
		}
		go r.carry(ctx, local, seat)
	}
}

func (r *Relay) carry(ctx context.Context, local net.Conn, seat Seat) {
	defer local.Close()
	remote, err := r.Dial(ctx, seat)
	if err != nil {
		// etcd tries again at once and for ever: make a dead peer cheap.
		time.Sleep(200 * time.Millisecond)
		return
	}
	defer remote.Close()
	go func() {
		_, _ = io.Copy(remote, local)
		remote.Close()
	}()
	_, _ = io.Copy(local, remote)
}
