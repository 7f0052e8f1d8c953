package pool

import (
	"context"
	"reflect"
	"slices"
	"time"

	"drover/internal/api"
	"drover/internal/config"
	"drover/internal/health"
	"drover/internal/shortage"
	"drover/internal/wakeup"
)

// silentPause is the time between two calls of Hooks.Silent for a backend that is down.
const silentPause = time.Second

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
	if !reflect.DeepEqual(question(check), question(b.check)) {
		b.unasked = canSayNo(check)
	}
	ctx, stop := context.WithCancel(b.pool.ctx)
	b.check, b.ctx, b.stop, b.confirming = check, ctx, stop, false
	b.pool.workers.Go(func() {
		first := true
		tried := func(try health.Result, took time.Duration) bool { return b.recordTry(ctx, try, took) }
		health.WatchTries(ctx, check, b.addr, tried, func(result health.Result) {
			nth := b.record(ctx, result)
			if nth == 0 || result.State == health.Up {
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
			b.pool.workers.Go(func() { b.cutIfDoomed(ctx, nth, proof) })
		})
	})
	b.confirmTrouble()
}

// recordTry notes a single try, and reports whether it counts towards the verdict.
func (b *Backend) recordTry(ctx context.Context, try health.Result, took time.Duration) bool {
	if try.Lacks != shortage.None {
		b.pool.hooks.Shortage(try.Lacks)
		return false
	}
	now := time.Now()
	b.lastCheck.Store(&api.LastCheck{Time: now, Took: took, State: string(try.State), Reason: try.Reason})
	b.pool.mu.Lock()
	defer b.pool.mu.Unlock()
	if ctx.Err() != nil {
		return false // its checks have been replaced
	}
	b.heed(try)
	switch {
	case !connectsAsClients(b.check):
	case try.State != health.Unreachable:
		b.heardAt = now
	case try.Silent:
		if now.Sub(b.heardAt) < took {
			return false // a client has connected meanwhile, so the check's packets were lost
		}
		if b.result.State == health.Up && b.active > 0 {
			// With a quick check, the verdict is in when the connections have been probed.
			b.pool.workers.Go(func() { b.pool.hooks.Silent(ctx, b) })
		}
	}
	return true
}

// connectsAsClients reports whether a check goes to the traffic port, by TCP.
func connectsAsClients(check config.Check) bool {
	others := []config.CheckKind{config.CheckNone, config.CheckCommand, config.CheckUDP, config.CheckDNS}
	return check.Port == 0 && !slices.Contains(others, check.Kind)
}

// record stores a result and returns its number, or 0 if its checks have been replaced.
func (b *Backend) record(ctx context.Context, result health.Result) (nth int) {
	p := b.pool
	p.mu.Lock()
	if ctx.Err() != nil {
		p.mu.Unlock()
		return 0
	}
	change := Change{Member: b.member, Was: b.result, Now: result}
	b.result, b.unasked = result, false
	b.results++
	nth = b.results
	b.heed(result)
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
	return nth
}

// cutIfDoomed sees to the connections of a backend that is down, until a later
// result than the nth takes over.
func (b *Backend) cutIfDoomed(ctx context.Context, nth int, after time.Duration) {
	p := b.pool
	for pause := after; wakeup.Sleep(ctx, pause); pause = silentPause {
		p.mu.Lock()
		current, used, silent := b.results == nth, b.active > 0, b.result.Silent
		cut := p.policy.CutWhenDown && b.result.State != health.Up
		p.mu.Unlock()
		switch {
		case cut && used:
			p.hooks.Cut(b)
			return
		case !current || !silent:
			return
		case used:
			p.hooks.Silent(ctx, b)
		}
	}
}
