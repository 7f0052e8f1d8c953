package serve

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"sync"

	"github.com/miekg/dns"

	"drover/internal/config"
	"drover/internal/health"
	"drover/internal/wakeup"
)

// maxWaiting bounds the queries whose answer is being fetched.
const maxWaiting = 4096

// Server answers on sockets that other processes may share.
type Server struct {
	log       *slog.Logger
	handler   Handler
	selfCheck health.SelfCheck
	faulted   sync.Once
	waiting   chan struct{} // holds one value for each such query
	running   sync.WaitGroup
	conns     connections

	mu        sync.Mutex
	listeners map[config.Endpoint]listener
	stopped   bool
}

type listener struct {
	socket fs.FileInfo
	// retire stops taking from the socket. What has been taken is still answered.
	retire func()
}

// New returns a server with no sockets.
func New(log *slog.Logger, handler Handler, selfCheck health.SelfCheck) *Server {
	return &Server{log: log, handler: handler, selfCheck: selfCheck, waiting: make(chan struct{}, maxWaiting)}
}

// Listen makes the server answer on exactly these sockets, which stay the
// caller's to close. One that it has already is not disturbed.
func (s *Server) Listen(sockets map[config.Endpoint]*os.File) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stopped {
		return nil
	}
	var errs []error
	next := map[config.Endpoint]listener{}
	for endpoint, file := range sockets {
		socket, err := file.Stat()
		l, had := s.listeners[endpoint]
		switch {
		case err != nil:
		case had && os.SameFile(l.socket, socket):
			delete(s.listeners, endpoint)
		case endpoint.Protocol == config.UDP:
			l.retire, err = s.serveUDP(file)
		default:
			l.retire, err = s.serveTCP(file)
		}
		if err != nil {
			errs = append(errs, fmt.Errorf("dns: listen on %s: %w", endpoint.Describe(), err))
			continue
		}
		next[endpoint] = listener{socket, l.retire}
	}
	s.replace(next)
	return errors.Join(errs...)
}

func (s *Server) replace(next map[config.Endpoint]listener) {
	for _, l := range s.listeners {
		l.retire()
	}
	s.listeners = next
}

// Drain leaves the sockets to others, and returns once all that was taken from
// them is answered, or ctx ends.
func (s *Server) Drain(ctx context.Context) {
	s.mu.Lock()
	s.stopped = true
	s.replace(nil)
	s.mu.Unlock()
	done := make(chan struct{})
	go func() {
		s.running.Wait()
		close(done)
	}()
	wakeup.Next(ctx, done)
}

// Clients counts the connections, and the queries whose answer is being fetched.
func (s *Server) Clients() int { return s.conns.count() + len(s.waiting) }

// finish runs the rest of a handler in the background, and then send.
func (s *Server) finish(pending *sync.WaitGroup, q *Query, rest, send func()) {
	select {
	case s.waiting <- struct{}{}:
	default:
		q.Fail(dns.RcodeServerFailure)
		q.Explain(dns.ExtendedErrorCodeOther, "too many queries are waiting")
		send()
		return
	}
	pending.Go(func() {
		defer send()
		defer func() { <-s.waiting }()
		defer s.survive(q)
		rest()
	})
}
