package accept

import (
	"container/list"
	"net/netip"
	"sync"

	"golang.org/x/sys/unix"

	"drover/internal/api"
	"drover/internal/balancer/loop"
	"drover/internal/balancer/pool"
	"drover/internal/config"
)

// Limit counts and bounds the clients of one balancer, over all its listeners.
// Those past the bound wait here and not in the kernel's queue, where they would
// stand in front of the self-check. The zero value bounds nothing.
type Limit struct {
	mu      sync.Mutex
	limits  config.Limits
	waiting list.List // of *parked, the oldest first
	stats   api.ClientStats
}

// Set changes the bounds. Clients that are being served stay.
func (l *Limit) Set(limits config.Limits) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.limits = limits
	l.serveQueue()
}

// Stats returns the counters.
func (l *Limit) Stats() api.ClientStats {
	l.mu.Lock()
	defer l.mu.Unlock()
	stats := l.stats
	stats.Limit, stats.Queue.Limit, stats.Queue.Current = l.limits.Connections, l.limits.Queue, l.waiting.Len()
	return stats
}

// Guard returns a service that passes clients on as far as the limit allows.
func (l *Limit) Guard(service Service) Service { return guarded{l, service} }

type guarded struct {
	limit   *Limit
	service Service
}

// Serve passes a client on, parks it or turns it away.
func (g guarded) Serve(client Client) {
	l := g.limit
	l.mu.Lock()
	admitted := l.enter()
	kept := admitted || g.park(client)
	l.mu.Unlock()
	switch {
	case admitted:
		client.limit = l
		g.service.Serve(client)
	case !kept:
		loop.Abort(client.FD)
		client.Done()
	}
}

// enter takes a place if one is free. The caller holds l.mu.
func (l *Limit) enter() bool {
	if l.limits.Connections > 0 && l.stats.Current >= l.limits.Connections {
		return false
	}
	l.stats.Current++
	l.stats.Total++
	l.stats.Peak = max(l.stats.Peak, l.stats.Current)
	return true
}

func (l *Limit) leave() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.stats.Current--
	l.serveQueue()
}

func (l *Limit) serveQueue() {
	for l.waiting.Len() > 0 && l.enter() {
		p := l.waiting.Remove(l.waiting.Front()).(*parked)
		p.place = nil
		p.client.Loop().Post(p.proceed)
	}
}

// parked is a client that waits. Nothing is read from it.
type parked struct {
	guarded
	client Client
	place  *list.Element // guarded by the limit; nil once it has been let in
	slot   loop.Slot
	timer  loop.Timer
	gone   bool
}

// park reports false if there is no room. The caller holds the limit's lock.
func (g guarded) park(client Client) bool {
	l, p := g.limit, &parked{guarded: g, client: client}
	if l.waiting.Len() >= l.limits.Queue {
		l.stats.Queue.Refused++
		return false
	}
	var err error
	// With no events asked for, epoll reports only a broken connection.
	if p.slot, err = client.Loop().Watch(client.FD, 0, p); err != nil {
		return false
	}
	client.Loop().Schedule(&p.timer, l.limits.QueueTimeout, p)
	p.place = l.waiting.PushBack(p)
	l.stats.Queue.Peak = max(l.stats.Queue.Peak, l.waiting.Len())
	return true
}

func (p *parked) proceed() {
	if p.gone {
		p.limit.leave()
		return
	}
	p.unwatch()
	p.client.limit = p.limit
	p.service.Serve(p.client)
}

func (p *parked) unwatch() {
	p.client.Loop().Cancel(&p.timer)
	p.client.Loop().Unwatch(p.client.FD, p.slot)
}

// Ready lets go of a client that has reset its connection.
func (p *parked) Ready(loop.Events) { p.Reset() }

// Expire turns the client away.
func (p *parked) Expire() {
	p.limit.mu.Lock()
	p.limit.stats.Queue.Refused++
	p.limit.mu.Unlock()
	p.Reset()
}

// Reset ends the wait and the connection.
func (p *parked) Reset() {
	p.limit.mu.Lock()
	if p.place != nil {
		p.limit.waiting.Remove(p.place)
	}
	p.limit.mu.Unlock()
	p.gone = true
	p.unwatch()
	loop.Abort(p.client.FD)
	p.client.Done()
}

// SocketTo returns nil: the client has no backend yet.
func (*parked) SocketTo(*pool.Backend) *loop.Socket { return nil }

// LocalAddr is the address that the client asked for.
func (p *parked) LocalAddr() netip.AddrPort {
	switch own, _ := unix.Getsockname(p.client.FD); own := own.(type) { // a failure gives no address
	case *unix.SockaddrInet4:
		return netip.AddrPortFrom(netip.AddrFrom4(own.Addr), uint16(own.Port))
	case *unix.SockaddrInet6:
		return netip.AddrPortFrom(netip.AddrFrom16(own.Addr).Unmap(), uint16(own.Port))
	}
	return netip.AddrPort{}
}
