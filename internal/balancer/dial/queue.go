package dial

import "drover/internal/balancer/pool"

// wait queues the client if the backends are at their limits, and reports whether
// it did.
func (r *Race) wait() bool {
	if r.short || r.attempts >= maxAttempts {
		return false
	}
	w := &pool.Waiter{Client: r.Client, Tried: r.tried}
	w.Grant = func(backend *pool.Backend) { r.Loop.Post(func() { r.granted(w, backend) }) }
	if !r.Pool.Wait(w) {
		return false
	}
	r.waiter = w
	r.Loop.Schedule(&r.timer, r.started+r.Pool.QueueTimeout()-r.Loop.Now(), r)
	return true
}

func (r *Race) granted(w *pool.Waiter, backend *pool.Backend) {
	if r.waiter != w { // cancelled while the grant was on its way
		if backend != nil {
			backend.Release()
		}
		return
	}
	r.waiter = nil
	r.Loop.Cancel(&r.timer)
	if backend == nil || !r.attempt(backend) {
		r.advance()
	}
}

// giveUpWaiting ends the race, unless a grant is on its way.
func (r *Race) giveUpWaiting() {
	if r.Pool.Leave(r.waiter, true) {
		r.waiter = nil
		r.Owner.Unconnected()
	}
}
