package pool

import (
	"context"
	"errors"
	"net"
	"syscall"
	"time"

	"drover/internal/config"
	"drover/internal/health"
	"drover/internal/shortage"
	"drover/internal/wakeup"
)

// Checks take seconds to give up on a backend. Clients' connects notice within
// milliseconds, and this file acts on what they notice.

const (
	minPatience = 50 * time.Millisecond
	// confirmFactor times the patience is how long a slow backend has to answer
	// a connect of the pool's own, before it counts as failing.
	confirmFactor   = 5
	maxConfirmPause = time.Second
)

// trouble is what connects have lately shown of a backend.
type trouble int

const (
	untroubled trouble = iota
	slow               // one connect is overdue, which a lost packet can cause
	failing
)

// Patience is how long a connect to the backend may take before it is overdue.
func (b *Backend) Patience() time.Duration {
	b.pool.mu.Lock()
	defer b.pool.mu.Unlock()
	return b.patience()
}

func (b *Backend) patience() time.Duration { return max(minPatience, 3*b.connectTime) }

// Overdue puts the backend behind its peers until it takes a connection again.
func (b *Backend) Overdue() { b.suspect(slow, "a connect is overdue") }

// Failed puts the backend behind the backups too, until it takes a connection
// again.
func (b *Backend) Failed(err error) {
	b.counters.connectErrors.Add(1)
	b.suspect(failing, describe(err))
}

func (b *Backend) suspect(level trouble, reason string) {
	b.pool.mu.Lock()
	defer b.pool.mu.Unlock()
	if level >= b.trouble {
		b.trouble, b.troubleReason = level, reason
	}
	b.pool.serveQueue()
	b.confirmTrouble()
}

// answered records a connect that worked. The caller holds the pool's lock.
func (b *Backend) answered(took time.Duration) {
	b.trouble, b.heardAt = untroubled, time.Now()
	b.pool.serveQueue()
	if b.connectTime == 0 {
		// A first sample may hold a retransmission or a pause of this process.
		b.connectTime = min(took, 2*minPatience)
		return
	}
	b.connectTime += (min(took, b.patience()) - b.connectTime) / 8
}

// HeardWithin reports whether the backend has taken a connection that recently.
func (b *Backend) HeardWithin(d time.Duration) bool {
	b.pool.mu.Lock()
	defer b.pool.mu.Unlock()
	return time.Since(b.heardAt) < d
}

// Unreachable reports whether the backend's check cannot connect to it.
func (b *Backend) Unreachable() bool {
	b.pool.mu.Lock()
	defer b.pool.mu.Unlock()
	return b.result.State == health.Unreachable
}

// inDoubt reports whether the backend is passed over for a reason that its check
// does not know of. The caller holds the pool's lock.
func (b *Backend) inDoubt() bool {
	return b.trouble != untroubled && b.result.State != health.Unreachable
}

// confirmTrouble has the pool connect to a backend in doubt, so that no client
// has to find out when it is back. The caller holds the pool's lock.
func (b *Backend) confirmTrouble() {
	if b.confirming || !b.inDoubt() || b.ctx.Err() != nil {
		return
	}
	b.confirming = true
	if b.pool.protocol == config.UDP {
		ctx, check := b.ctx, b.check
		b.pool.workers.Go(func() { b.confirmByCheck(ctx, check) })
		return
	}
	ctx, timeout := b.ctx, confirmFactor*b.patience()
	laterTimeout := max(timeout, b.check.Timeout)
	b.pool.workers.Go(func() {
		for pause := minPatience; ; pause = min(2*pause, maxConfirmPause) {
			if b.tryConnect(ctx, timeout) {
				pause = minPatience
			}
			if !wakeup.Sleep(ctx, pause) || !b.keepConfirming(ctx) {
				return
			}
			timeout = laterTimeout
		}
	})
}

// confirmByCheck stands in for connects, which UDP lacks. It is slow, because a
// host refuses only about one datagram a second, and drops the rest in silence.
func (b *Backend) confirmByCheck(ctx context.Context, check config.Check) {
	for wakeup.Sleep(ctx, 2*maxConfirmPause) && b.keepConfirming(ctx) {
		if health.Once(ctx, check, b.addr).State == health.Up {
			b.pool.mu.Lock()
			b.trouble = untroubled
			b.pool.mu.Unlock()
		}
	}
}

func (b *Backend) keepConfirming(ctx context.Context) bool {
	b.pool.mu.Lock()
	defer b.pool.mu.Unlock()
	if ctx.Err() != nil {
		return false // the flag belongs to the new checks
	}
	b.confirming = b.inDoubt()
	return b.confirming
}

func (b *Backend) tryConnect(ctx context.Context, timeout time.Duration) (connected bool) {
	start := time.Now()
	limited, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if err := health.Knock(limited, b.addr.String()); err != nil {
		if ctx.Err() == nil && shortage.Of(err) == shortage.None {
			b.suspect(failing, describe(err))
		}
		return false
	}
	took := time.Since(start)
	b.pool.mu.Lock()
	defer b.pool.mu.Unlock()
	b.answered(took)
	return true
}

func describe(err error) string {
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno.Error()
	}
	if timeout, ok := errors.AsType[net.Error](err); !ok || !timeout.Timeout() {
		return err.Error()
	}
	return syscall.ETIMEDOUT.Error()
}
