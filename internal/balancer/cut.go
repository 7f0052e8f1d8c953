package balancer

import (
	"context"
	"fmt"
	"time"

	"drover/internal/api"
	"drover/internal/balancer/accept"
	"drover/internal/balancer/loop"
	"drover/internal/balancer/pool"
	"drover/internal/notice"
	"drover/internal/wakeup"
)

// A host that takes no connection may be dead, or its server may have paused until
// its listen queue is full. The established connections tell which: a live kernel
// acknowledges a probe on them.
const (
	probeSample = 32 // connections, on each data path
	probeRounds = 3
	probePause  = loop.ProbeIdle / probeRounds
)

// CutBackend resets all connections to a backend, as an operator asks.
func (s *Set) CutBackend(ref api.BackendRef) {
	for _, b := range *s.balancers.Load() {
		if b.name != ref.Pool {
			continue
		}
		for _, backend := range b.pool.Named(ref.Backend) {
			b.cutIf(backend, "is cut off by an operator", anySocket)
		}
	}
}

func anySocket(*loop.Socket) bool { return true }

// cut resets all connections to a backend that is down.
func (b *balancer) cut(backend *pool.Backend) { b.cutIf(backend, "is down", anySocket) }

// cutIfDead resets the connections to a backend that answers on none of them, and
// takes no new one meanwhile.
func (b *balancer) cutIfDead(ctx context.Context, backend *pool.Backend) {
	began := time.Now()
	if b.set.answers(ctx, backend) || ctx.Err() != nil {
		return
	}
	if !backend.Unreachable() || backend.HeardWithin(time.Since(began)) {
		return // the probes were lost
	}
	b.cutIf(backend, "is down", func(socket *loop.Socket) bool { return !socket.Peer().Full })
}

// cutIf resets a backend's flows and UDP sessions, and the sockets that are doomed.
func (b *balancer) cutIf(backend *pool.Backend, why string, doomed func(*loop.Socket) bool) {
	count := b.set.reset(func(c accept.Conn) bool {
		socket := c.SocketTo(backend)
		return socket != nil && doomed(socket)
	})
	count += b.set.kernel.Cut(backend)
	if server := b.set.udp.Load(); server != nil {
		count += server.Cut(b.relay, backend)
	}
	if count > 0 {
		b.set.options.Event(notice.BackendCut, b.name,
			fmt.Sprintf("backend %s %s; connections reset: %d", backend.Addr(), why, count))
	}
}

// answers probes a sample of the TCP connections to a backend, and reports whether
// it was heard on any.
func (s *Set) answers(ctx context.Context, backend *pool.Backend) (heard bool) {
	// A connection that was last heard before this is probed at least twice.
	since := time.Now().Add(probePause - loop.ProbeIdle)
	flows := s.kernel.Sample(backend, probeSample)
	probed := map[*loop.Socket]bool{}
	for round := 0; round < probeRounds && ctx.Err() == nil; round++ {
		s.kernel.Probe(flows)
		s.eachSocketTo(backend, func(socket *loop.Socket) {
			if probed[socket] || len(probed) < probeSample && !socket.Peer().Full {
				probed[socket] = true
				socket.Probe()
			}
		})
		wakeup.Sleep(ctx, probePause)
	}
	s.eachSocketTo(backend, func(socket *loop.Socket) {
		heard = heard || socket.Peer().Silence <= time.Since(since)
		if probed[socket] {
			socket.TuneForLongLife()
		}
	})
	return heard || s.kernel.Answered(flows)
}

// eachSocketTo calls do on the sockets' loops, one after the other.
func (s *Set) eachSocketTo(backend *pool.Backend, do func(*loop.Socket)) {
	server := s.server.Load()
	if server == nil {
		return
	}
	server.Visit(func(c accept.Conn) {
		if socket := c.SocketTo(backend); socket != nil && socket.Open() {
			do(socket)
		}
	})
}
