package pool

import (
	"context"
	"time"

	"drover/internal/config"
	"drover/internal/health"
)

// Change is a backend's new check result.
type Change struct {
	Member   Member
	Was, Now health.Result // Was is zero for the first
}

// startChecks replaces the backend's checks. The caller holds the pool's lock.
func (b *Backend) startChecks(check config.Check) {
	if b.stop != nil {
		b.stop()
	}
	ctx, stop := context.WithCancel(b.pool.ctx)
	b.check, b.ctx, b.stop, b.confirming = check, ctx, stop, false
	b.pool.workers.Go(func() {
		first := true
		health.WatchTries(ctx, check, b.addr, b.tried, func(result health.Result) {
			if !b.record(ctx, result) || result.State == health.Up {
				first = false
				return
			}
			var proof time.Duration
			if first {
				// A first result rests on one try. That is enough to steer new
				// connections, but not to cut any.
				proof = time.Duration(check.Fall+check.Rise) * max(check.Interval, check.Timeout)
			}
			first = false
			b.pool.workers.Go(func() { b.cutIfDoomed(ctx, proof) })
		})
	})
	b.confirmTrouble()
}

// record stores a result, unless its checks have been replaced.
func (b *Backend) record(ctx context.Context, result health.Result) bool {
	p := b.pool
	p.mu.Lock()
	if ctx.Err() != nil {
		p.mu.Unlock()
		return false
	}
	change := Change{Member: b.member, Was: b.result, Now: result}
	b.result = result
	if change.Was.State != result.State {
		b.noteVerdict(change.Was.State, result.State)
		p.restartRound()
	}
	if change.Was.State == health.Unreachable && result.State != health.Unreachable {
		b.trouble = untroubled
	}
	p.serveQueue()
	p.mu.Unlock()
	p.hooks.Checked(change)
	return true
}

func (b *Backend) cutIfDoomed(ctx context.Context, after time.Duration) {
	if !sleep(ctx, after) {
		return
	}
	b.pool.mu.Lock()
	cut := b.active > 0 && (b.result.Silent || b.pool.policy.CutWhenDown && b.result.State != health.Up)
	b.pool.mu.Unlock()
	if cut {
		b.pool.hooks.Cut(b)
	}
}

// sleep reports false if ctx ended first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
