package floating

import (
	"context"
	"errors"
	"slices"
	"time"

	"drover/internal/address"
	"drover/internal/election"
	"drover/internal/lease/majority"
)

// holdFor is how long peers bear with the silence of a keeper that re-executes
// itself. Its addresses last as long.
const holdFor = 3 * time.Second

// Handoff is what a loop leaves to that of the next keeper.
type Handoff struct {
	Tenures []election.Tenure `json:"tenures"`
	Notices map[string]Notice `json:"notices"`
	Drained bool              `json:"drained"`
	Table   int               `json:"table"` // the socket that owns the nftables tables, or -1
	Leases  *majority.Memory  `json:"leases,omitempty"`
}

// settled reports whether this node takes part in no handover, and runs no
// command that an exec would cut short.
func (l *Loop) settled(time.Time) bool {
	return l.engine.Phase() == election.Running && !slices.ContainsFunc(l.entries, func(e *entry) bool {
		holding := e.view.Role == election.Holding && (e.view.Ready || e.unleased()) && len(e.view.PassTo) == 0
		return e.view.Role != election.Standby && !holding || e.notifier.pending.Load() > 0
	})
}

// Settle waits until this node takes part in no handover.
func (l *Loop) Settle(ctx context.Context) error { return l.await(ctx, l.settled) }

// Suspend asks the peers for a hold and calls exec with the loop standing still.
// If exec returns, the loop goes on.
func (l *Loop) Suspend(ctx context.Context, exec func(*Handoff) error) (err error) {
	var asked time.Time
	waited := l.await(ctx, func(now time.Time) bool {
		if l.leaving {
			err = errStopped
			return true
		}
		if !l.settled(now) {
			asked = time.Time{}
			return false
		}
		if asked.IsZero() {
			l.engine.Hold(now.Add(holdFor))
			asked, l.stale = now, true
		}
		if now.Sub(asked) < min(2*l.cfg.Election.Heartbeat, holdFor/10) {
			return false // the request is repeated, in case one is lost
		}
		l.kernel.Stop()
		defer l.kernel.Start()
		h := &Handoff{Tenures: l.engine.Tenures(now), Drained: l.drained, Notices: map[string]Notice{}}
		h.Leases = new(l.leases.Memory())
		for _, e := range l.entries {
			h.Notices[e.Name] = e.notifier.last
		}
		if h.Table, err = l.kernel.Bequeath(holdFor); err == nil {
			err = exec(h)
		}
		return true
	})
	return errors.Join(waited, err)
}

func (l *Loop) resume(now time.Time, from *Handoff) {
	defer l.engine.Resume(now, from.Tenures)
	for _, e := range l.entries {
		e.notifier.last = from.Notices[e.Name]
		if i := slices.IndexFunc(from.Tenures, func(t election.Tenure) bool { return slices.Contains(e.keys, t.Key) }); i >= 0 {
			l.rekey(e, from.Tenures[i].Key)
			// Until its checks are in, it is as fit as it has just been.
			e.local = election.Local{Fitness: election.Fit, Ceded: from.Tenures[i].Ceded}
			l.engine.SetLocal(e.key, e.local)
			e.standing = address.Standing{Ceded: e.local.Ceded, OnLink: true}
			l.resumeLease(e)
			if !e.local.Ceded {
				e.stage.Mode = address.Held
			}
		}
	}
}
