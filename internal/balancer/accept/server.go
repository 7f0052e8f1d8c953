// Package accept runs a loop for each core, takes connections from listening
// sockets, and gives each to its listener's service on one of the loops.
package accept

import (
	"context"
	"net/netip"
	"sync/atomic"

	"drover/internal/balancer/loop"
	"drover/internal/balancer/pool"
	"drover/internal/health"
	"drover/internal/shortage"
	"drover/internal/wakeup"
)

// Service speaks a protocol to clients.
type Service interface {
	// Serve runs on the client's loop and must not block. It takes over the
	// descriptor, watches it with a Conn, and calls Done once it is closed.
	Serve(Client)
}

// Client is a connection that has just been accepted.
type Client struct {
	Ticket
	FD   int
	Peer netip.AddrPort
	// Greeting is set if another service came first. Then use Adopt, not FD.
	Greeting *Greeting
}

// Ticket is a connection's place on a loop.
type Ticket struct {
	shard *shard
	limit *Limit // that has counted it, if any
}

// Conn is the handler of a client's socket, as far as the server needs it.
type Conn interface {
	loop.Handler
	LocalAddr() netip.AddrPort
	// SocketTo returns its connection to the backend, or nil if it has none.
	SocketTo(*pool.Backend) *loop.Socket
	// Reset ends the connection, and those made for it, with a reset.
	Reset()
}

// Options configure a Server.
type Options struct {
	Loops       int
	SelfCheck   health.SelfCheck
	SelfChecker Service             // serves the connections that SelfCheck matches
	Shortage    func(shortage.Kind) // see loop.New
}

// Server is a group of loops.
type Server struct {
	options   Options
	shards    []*shard
	checkTurn atomic.Uint32 // which shard gets the next self-check
	emptied   chan struct{} // a shard has lost its last connection
}

// shard is a loop and the count of its connections.
type shard struct {
	server *Server
	loop   *loop.Loop
	open   atomic.Int64
}

// Start starts the loops.
func Start(options Options) (*Server, error) {
	s := &Server{options: options, emptied: make(chan struct{}, 1)}
	for range options.Loops {
		l, err := loop.New(options.Shortage)
		if err != nil {
			s.Stop()
			return nil, err
		}
		s.shards = append(s.shards, &shard{server: s, loop: l})
		go l.Run()
	}
	return s, nil
}

// Loop is the loop that the connection lives on.
func (t Ticket) Loop() *loop.Loop { return t.shard.loop }

// Done says that the connection has ended.
func (t Ticket) Done() {
	if t.limit != nil {
		t.limit.leave()
	}
	if t.shard.open.Add(-1) == 0 {
		t.shard.server.signalEmptied()
	}
}

func (s *Server) signalEmptied() {
	wakeup.Raise(s.emptied)
}

// admit gives a new connection to a service. It runs on from's loop.
func (s *Server) admit(from *shard, fd int, peer netip.AddrPort, service Service) {
	if s.options.SelfCheck.Matches(peer) {
		s.admitSelfCheck(fd, peer)
		return
	}
	if !from.loop.Affordable(fd) {
		// Left in the queue, it would stand in front of the self-check.
		loop.Abort(fd)
		from.loop.ReportShortage(shortage.Descriptors)
		return
	}
	to := s.shardFor(from)
	to.open.Add(1)
	client := Client{Ticket: Ticket{shard: to}, FD: fd, Peer: peer}
	if to == from {
		service.Serve(client)
	} else {
		to.loop.Post(func() { service.Serve(client) })
	}
}

// admitSelfCheck gives self-checks to each loop in turn. Only the loop whose
// turn it is passes the turn on, so one stuck loop fails every check.
func (s *Server) admitSelfCheck(fd int, peer netip.AddrPort) {
	turn := s.checkTurn.Load()
	to := s.shards[turn%uint32(len(s.shards))]
	to.open.Add(1)
	to.loop.Post(func() {
		s.checkTurn.CompareAndSwap(turn, turn+1)
		s.options.SelfChecker.Serve(Client{Ticket: Ticket{shard: to}, FD: fd, Peer: peer})
	})
}

// shardFor keeps a connection on the loop that accepted it, which saves a wake-up,
// unless another has clearly fewer: the kernel favours the first idle loop.
func (s *Server) shardFor(from *shard) *shard {
	least, fewest := from, from.open.Load()
	own := fewest
	for _, l := range s.shards {
		if open := l.open.Load(); open < fewest {
			least, fewest = l, open
		}
	}
	if own > fewest+fewest/4+1 {
		return least
	}
	return from
}

// Reset resets the connections that match, and returns how many.
func (s *Server) Reset(match func(Conn) bool) int {
	count := 0
	s.Visit(func(conn Conn) {
		if match(conn) {
			conn.Reset()
			count++
		}
	})
	return count
}

// Visit calls do for each connection on its loop, one loop after the other.
func (s *Server) Visit(do func(Conn)) {
	for _, l := range s.shards {
		l.loop.Call(func() {
			for handler := range l.loop.Handlers {
				if conn, ok := handler.(Conn); ok {
					do(conn)
				}
			}
		})
	}
}

// Wait returns when no connection is left, or ctx ends. The listeners must have
// been closed.
func (s *Server) Wait(ctx context.Context) {
	for _, l := range s.shards {
		for l.open.Load() > 0 {
			if !wakeup.Next(ctx, s.emptied) {
				return
			}
		}
	}
	s.signalEmptied() // for any other waiter
}

// Stop resets all connections and ends the loops. The listeners must have been
// closed.
func (s *Server) Stop() {
	s.Reset(func(Conn) bool { return true })
	for _, l := range s.shards {
		l.loop.Stop()
	}
}
