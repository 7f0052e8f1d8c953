package udp

import (
	"container/list"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"drover/internal/api"
	"drover/internal/balancer/pool"
	"drover/internal/config"
)

// Relay is the sessions of one balancer. It outlasts reloads.
type Relay struct {
	pool *pool.Pool

	// Only the loop touches these.
	server   *Server
	idle     time.Duration
	clients  config.Subnets
	sessions map[flow]*session
	recent   list.List // of *session, the longest idle first

	mu    sync.Mutex // only the loop writes stats, so it reads without
	stats api.ClientStats
}

// NewRelay returns a relay to the backends of a pool.
func NewRelay(p *pool.Pool) *Relay { return &Relay{pool: p, sessions: map[flow]*session{}} }

// Stats counts the sessions. Queue.Refused is the datagrams that no backend took.
func (r *Relay) Stats() api.ClientStats {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.stats
}

func (r *Relay) count(change func(*api.ClientStats)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change(&r.stats)
	r.stats.Current = len(r.sessions)
	r.stats.Peak = max(r.stats.Peak, r.stats.Current)
}

func (r *Relay) configure(s *Server, c config.Balancer) {
	r.clients = c.Clients
	shorter := c.Timeouts.Idle < r.idle
	r.server, r.idle = s, c.Timeouts.Idle
	if shorter {
		for _, session := range r.sessions {
			session.Expire()
		}
	}
	r.count(func(stats *api.ClientStats) { stats.Limit = c.Policy.Limits.Connections })
}

// forward passes a client's datagram on, in a new session if need be.
func (r *Relay) forward(f flow, client unix.Sockaddr, data []byte) {
	if r.clients != nil && !r.clients.Contains(f.client.Addr()) {
		return
	}
	s := r.sessions[f]
	if s == nil {
		for r.stats.Limit > 0 && len(r.sessions) >= r.stats.Limit {
			r.evict()
		}
		s = &session{flow: f, relay: r, replyTo: client, source: sourceMessage(f.asked), fd: -1}
		if !s.connect() {
			r.count(func(stats *api.ClientStats) { stats.Queue.Refused++ })
			return
		}
		r.sessions[f], s.place = s, r.recent.PushBack(s)
		r.count(func(stats *api.ClientStats) { stats.Total++ })
		r.server.loop.Schedule(&s.timer, r.idle, s)
	} else if !s.backend.KeepsFlows() && !s.move() {
		s.close()
		return
	}
	s.touch()
	s.send(data)
}

// evict ends the session that has been idle the longest. Refusing the new one
// instead would let a burst of one-off queries shut out everyone for a timeout.
func (r *Relay) evict() { r.recent.Front().Value.(*session).close() }

func (r *Relay) end(match func(*session) bool) (count int) {
	for _, s := range r.sessions {
		if match(s) {
			s.close()
			count++
		}
	}
	return count
}
