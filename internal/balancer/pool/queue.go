package pool

import (
	"container/list"
	"net/netip"
)

// Waiter is a client that waits for a place at a backend.
type Waiter struct {
	Client netip.Addr
	Tried  []*Backend
	// Grant ends the wait with a backend, as Pick would return it, or with nil if
	// none is left to wait for. It is called once, under the pool's lock, from
	// any goroutine.
	Grant func(*Backend)

	place *list.Element
}

// queue is the clients that wait, the oldest first. Whatever may free a place
// calls serveQueue before it unlocks the pool, so no newcomer can overtake them.
type queue struct {
	waiters list.List
	peak    int
	refused uint64
}

// Wait is for a client that Pick had nothing for. It reports whether Grant will
// be, or has been, called; if not, there is nothing to wait for or no room to.
func (p *Pool) Wait(w *Waiter) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch b, full := p.pick(w.Client, w.Tried, nil); {
	case b != nil:
		w.Grant(b)
		return true
	case !full:
		return false
	case p.queue.waiters.Len() >= p.policy.Limits.Queue:
		p.queue.refused++
		return false
	}
	w.place = p.queue.waiters.PushBack(w)
	p.queue.peak = max(p.queue.peak, p.queue.waiters.Len())
	return true
}

// Leave takes a client out of the queue. It reports false if Grant came first.
func (p *Pool) Leave(w *Waiter, timedOut bool) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if w.place == nil {
		return false
	}
	p.queue.waiters.Remove(w.place)
	w.place = nil
	if timedOut {
		p.queue.refused++
	}
	return true
}

// serveQueue gives out the free places. The caller holds p.mu.
func (p *Pool) serveQueue() {
	for next := p.queue.waiters.Front(); next != nil; {
		w := next.Value.(*Waiter)
		next = next.Next()
		b, full := p.pick(w.Client, w.Tried, nil)
		if full && len(w.Tried) == 0 {
			return // then it is full for all
		}
		if !full {
			p.queue.waiters.Remove(w.place)
			w.place = nil
			w.Grant(b)
		}
	}
}

func (b *Backend) limit() int {
	if b.member.MaxConnections > 0 {
		return b.member.MaxConnections
	}
	return b.pool.policy.Limits.PerBackend
}

func (b *Backend) full() bool { return b.limit() > 0 && b.active >= b.limit() }
