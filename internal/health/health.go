// Package health runs checks and applies their thresholds, for addresses and
// backends alike.
package health

import (
	"context"
	"math/rand/v2"
	"net/netip"
	"time"

	"drover/internal/config"
	"drover/internal/shortage"
	"drover/internal/wakeup"
)

// State is what a check says about its target.
type State string

// The states of a target.
const (
	Up State = "up"
	// NotReady is a target that takes the connection and then says no, or
	// nothing. A command that fails is also NotReady.
	NotReady State = "not-ready"
	// OtherRole is a target that says no, and passes the check's OtherRole.
	OtherRole State = "other-role"
	// Unreachable is a target that cannot be connected to.
	Unreachable State = "unreachable"
)

// Result is the outcome of a check.
type Result struct {
	State  State
	Reason string // one printable line; empty for a plain Up
	// Silent marks an Unreachable target whose host does not answer at all. A
	// host that refuses is alive, and may still serve the connections it has.
	Silent bool
	// BadStatus marks a NotReady target whose HTTP status is the reason.
	BadStatus bool
	// Unanswered marks a NotReady target that has said nothing in time, or has turned
	// down the check's credentials.
	Unanswered bool
	// ReadinessUnknown marks an Up target that wants credentials which the
	// check does not have.
	ReadinessUnknown bool
	// Lacks is set, and nothing else, if this node lacked the means to ask. That says
	// nothing about the target, and is never reported as a verdict.
	Lacks shortage.Kind
}

// SaysNo reports whether the target has answered, and not with a yes.
func (r Result) SaysNo() bool { return r.State == OtherRole || r.State == NotReady && !r.Unanswered }

// Watch checks a target until ctx ends. It reports the first result at once,
// and a change once check.Rise or check.Fall results in a row agree on it.
// For an address's check, target is zero and check.Target or check.Command
// says what to ask. Reports come from the caller's goroutine.
func Watch(ctx context.Context, check config.Check, target netip.AddrPort, report func(Result)) {
	WatchFrom(ctx, check, target, Result{}, report)
}

// WatchFrom is Watch for a target whose state is known. It reports only changes.
func WatchFrom(ctx context.Context, check config.Check, target netip.AddrPort, known Result, report func(Result)) {
	repeat(ctx, check, target, known, report, func(Result, time.Duration) bool { return true })
}

// WatchTries is Watch that also tells of every single try, and how long it took. A try
// counts only if tried returns true.
func WatchTries(ctx context.Context, check config.Check, target netip.AddrPort, tried func(Result, time.Duration) bool, report func(Result)) {
	repeat(ctx, check, target, Result{}, report, tried)
}

func repeat(ctx context.Context, check config.Check, target netip.AddrPort, known Result, report func(Result), tried func(Result, time.Duration) bool) {
	probe := newProbe(check, target)
	verdict := threshold{rise: check.Rise, fall: check.Fall, current: known}
	for first := true; ; first = false {
		began := time.Now()
		pause := jitter(check.Interval)
		result := probe.run(ctx)
		if ctx.Err() != nil {
			return
		}
		counts := tried(result, time.Since(began))
		if counts && result.Lacks == shortage.None && verdict.add(result) {
			report(verdict.current)
		}
		if first && target.IsValid() && result.State == Up && check.Interval >= spreadFrom {
			pause = spread(pause)
		}
		// Checks that are due at nearly one time share a wake-up.
		next := epoch.Add(began.Add(pause).Sub(epoch).Round(check.Interval / 50))
		if !wakeup.Sleep(ctx, time.Until(next)) {
			return
		}
	}
}

// spreadFrom is the interval from which the jitter alone would take minutes to spread checks.
const spreadFrom = 5 * time.Second

var epoch = time.Now()

// spread shortens the pause after a first check, which all backends had at once.
// Half of it stays, so that none is checked twice in a row.
func spread(pause time.Duration) time.Duration { return pause - rand.N(pause/2) }

// jitter varies d by a tenth either way, so that the checks of many nodes and
// backends drift apart.
func jitter(d time.Duration) time.Duration {
	return d - d/10 + rand.N(d/5+1)
}
