// Package udp relays datagrams. Each client address and port is a session, with a
// socket of its own towards one backend. All of it runs on one loop.
package udp

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"drover/internal/balancer/loop"
	"drover/internal/balancer/pool"
	"drover/internal/config"
	"drover/internal/shortage"
	"drover/internal/wakeup"
)

const (
	// batch is how many datagrams one socket gets before the others have a turn.
	batch = 64
	// linger is how long a drain waits for the answers that are under way.
	linger = 2 * time.Second
)

// Server is the UDP listeners of a process. Its methods must not be called from
// a loop.
type Server struct {
	loop *loop.Loop

	// Only the loop touches the rest.
	listeners map[config.Endpoint]*listener
	sockets   int // towards backends
	ports     shortage.Range
	buf       [1 << 16]byte
	oob       [128]byte
}

// Binding gives a socket to a relay. The file stays the caller's.
type Binding struct {
	Endpoint config.Endpoint
	File     *os.File
	Relay    *Relay
	Config   config.Balancer
}

// Start starts a server with no listeners. For onShortage, see loop.New.
func Start(onShortage func(shortage.Kind)) (*Server, error) {
	l, err := loop.New(onShortage)
	if err != nil {
		return nil, err
	}
	go l.Run()
	return &Server{loop: l}, nil
}

// Apply makes the listeners match. A socket that stays with its relay keeps its
// sessions.
func (s *Server) Apply(bindings []Binding) error {
	var errs []error
	s.loop.Call(func() {
		next := map[config.Endpoint]*listener{}
		for _, b := range bindings {
			b.Relay.configure(s, b.Config)
			if l, err := s.listen(b); err != nil {
				errs = append(errs, fmt.Errorf("balancer %s: listen on %s: %w", b.Config.Name, b.Endpoint.Addr, err))
			} else {
				next[b.Endpoint] = l
			}
		}
		for endpoint, l := range s.listeners {
			if next[endpoint] != l {
				l.close()
			}
		}
		s.listeners = next
	})
	return errors.Join(errs...)
}

func (s *Server) listen(b Binding) (*listener, error) {
	var known uint64
	old := s.listeners[b.Endpoint]
	if old != nil && old.relay == b.Relay {
		known = old.inode
	}
	fd, inode, err := identify(b.File, known)
	if err != nil || fd < 0 {
		return old, err
	}
	l := &listener{server: s, relay: b.Relay, fd: fd, inode: inode, watching: true}
	if l.slot, err = s.loop.Watch(fd, unix.EPOLLIN, l); err != nil {
		unix.Close(fd)
		return nil, err
	}
	return l, nil
}

// Cut ends the sessions with a backend, and returns how many.
func (s *Server) Cut(relay *Relay, backend *pool.Backend) (count int) {
	s.loop.Call(func() { count = relay.end(func(s *session) bool { return s.backend == backend }) })
	return count
}

// CutAddress ends the sessions whose clients sent to ip.
func (s *Server) CutAddress(ip netip.Addr) {
	s.loop.Call(func() {
		for _, l := range s.listeners {
			l.relay.end(func(s *session) bool { return s.asked == ip })
		}
	})
}

// StopReading leaves new datagrams to the other holders of the sockets. The
// function that it returns waits for the answers that are still to come.
func (s *Server) StopReading() (wait func(context.Context)) {
	var quiet time.Duration
	s.loop.Call(func() {
		for _, l := range s.listeners {
			l.unwatch()
			if last := l.relay.recent.Back(); last != nil {
				quiet = max(quiet, last.Value.(*session).lastActive+linger-s.loop.Now())
			}
		}
	})
	over := time.After(quiet)
	return func(ctx context.Context) { wakeup.Next(ctx, over) }
}

// Stop ends all sessions, and the loop.
func (s *Server) Stop() {
	_ = s.Apply(nil) // only a binding can fail
	s.loop.Stop()
}
