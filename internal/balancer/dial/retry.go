package dial

import (
	"slices"
	"time"

	"drover/internal/balancer/pool"
)

const (
	// shortagePoll is how often a client tries again while the node lacks ports or memory.
	shortagePoll = 50 * time.Millisecond

	// redialPause is the least time between two rounds in which every backend has refused.
	redialPause = 50 * time.Millisecond

	// These count in connect timeouts. A silent backend is waited for the shorter time
	// unless its check has given it up, and the longer while it takes other connections.
	shortWait = 4
	longWait  = 10
)

// secondChances lists the backends that have been tried, and may not be at fault.
type secondChances struct {
	attempts  int             // all that the node had the means for
	silent    []*pool.Backend // packets may have been lost
	starved   []*pool.Backend // the node lacked a port or memory
	starvedAt time.Duration   // when the client began to wait for that; 0 before
}

// awaitMeans tries the starved backends again shortly, for one timeout in all.
func (r *Race) awaitMeans() {
	if r.starvedAt == 0 {
		r.starvedAt = r.Loop.Now()
	}
	if r.Loop.Now()-r.starvedAt >= r.Timeout {
		r.Owner.Unconnected()
		return
	}
	r.forget(r.starved)
	r.starved = r.starved[:0]
	r.Loop.Schedule(&r.timer, shortagePoll, r)
}

// forgiveSilence lets the silent backends that may be alive be tried again, and
// reports whether there are any.
func (r *Race) forgiveSilence() bool {
	waited := r.Loop.Now() - r.started
	alive := slices.DeleteFunc(r.silent, func(b *pool.Backend) bool {
		if b.HeardWithin(shortWait * r.Timeout) {
			return waited >= longWait*r.Timeout
		}
		return waited >= shortWait*r.Timeout || b.Unreachable()
	})
	r.silent = nil
	r.forget(alive)
	return len(alive) > 0
}

// startOver lets all backends be tried again if the pool asks for that, and there is time.
func (r *Race) startOver() bool {
	if len(r.tried) == 0 || r.short || r.Loop.Now()-r.started >= r.Timeout || !r.Pool.Redials() {
		return false
	}
	r.tried, r.attempts = r.tried[:0], 0
	return true
}

func (r *Race) forget(backends []*pool.Backend) {
	r.tried = slices.DeleteFunc(r.tried, func(b *pool.Backend) bool { return slices.Contains(backends, b) })
}
