package floating

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	"drover/internal/address"
	"drover/internal/election"
	"drover/internal/notice"
)

// act carries out the engine's decisions.
func (l *Loop) act(now time.Time) {
	plan := address.Plan{Wants: make([]address.Want, 0, len(l.entries)), Shares: l.opts.Workers.Shares(), DrainTimeout: l.cfg.DrainTimeout}
	var members, held []netip.Addr
	plan.Peers, members = l.neighbours()
	plan.Large = l.engine.Large()
	misrouted := false
	l.claimLeases(now)
	for _, e := range l.entries {
		state, known := l.report.States[e.Name]
		handicap := e.view.Handicap
		e.view = l.engine.View(now, e.key)
		l.stale = l.stale || e.view.Handicap != handicap
		misrouted = misrouted || e.misrouted || e.view.Claim.Faults&election.PathFault != 0
		if known {
			l.announce(e, state, members)
		}
		handingOver := e.view.Role == election.Offering || e.view.Role == election.Draining
		e.failed = e.checkFails() && !e.Graceful || e.failed && handingOver
		want := e.want()
		if want.Stage != e.stage || known && e.local.Ceded != e.ceded() {
			e.stage, l.stale = want.Stage, true
		}
		plan.Wants = append(plan.Wants, want)
		holding := want.Mode == address.Held && state.Applied.Mode == address.Held && state.Applied.Fence == want.Fence && state.Problem == ""
		if holding {
			held = append(held, e.IPs...)
		}
		l.notify(e, holding)
	}
	l.opts.Workers.SetHeld(held)
	l.opts.Workers.SuspectNAT(misrouted)
	if l.reconfigured || !plan.Same(l.plan) {
		plan.Serial = l.plan.Serial + 1
		l.plan, l.reconfigured = plan, false
		l.kernel.Set(now, plan)
	}
}

// announce tells the address's announcers of this node's part in it.
func (l *Loop) announce(e *entry, state address.State, members []netip.Addr) {
	pending := e.standing.Pending
	e.standing = e.announcers.Announce(address.Duty{
		View: e.view, Address: e.Address, State: state, Members: members, Held: e.stage.Mode == address.Held,
		Yielding: e.view.Role == election.Holding && e.local.Fitness <= election.Drained && !l.aboutToMove(e),
	})
	l.stale = l.stale || pending != e.standing.Pending
}

// want is what the kernel should do for the address's role.
func (e *entry) want() address.Want {
	v := e.view
	want := address.Want{Address: e.Address, PassTo: v.PassTo, Conduct: address.Conduct{
		Stage: address.Stage{Term: v.Term}, Announcements: e.standing.Rounds,
		Hushed: !e.standing.OnLink, Probe: v.Probe, Solicit: v.Solicit, Inquiry: v.Inquiry, Abort: e.stuck, Failed: e.failed,
	}}
	switch {
	case v.Role == election.Standby:
		want.Lost = v.Holder != 0 || v.Partner != 0 || e.local.Fitness != election.Ineligible
	case e.standing.Ceded, v.Role != election.Holding && e.stage.Mode == address.Released:
		want.Lost = true
	case v.Role == election.Draining && e.failed: // only planned work has a drain
		want.Lost = true
	case v.Role == election.Holding && !v.Muted:
		want.Mode = address.Held
	case v.Role.InCharge():
		want.Mode = address.Offered
	default:
		want.Mode = address.Draining
	}
	if e.Exclusive {
		return e.underLease(want)
	}
	return want
}

// ceded reports whether this node would be without the address even while in charge of it.
func (e *entry) ceded() bool { return e.standing.Ceded || e.unleased() }

// record tells the story of a change of role.
func (l *Loop) record(c election.Change) {
	i := slices.IndexFunc(l.entries, func(e *entry) bool { return e.key == c.Key })
	if i < 0 {
		return
	}
	e := l.entries[i]
	why, other := c.Cause.String(), l.name(c.Peer)
	if c.From == election.Holding && e.reason != "" && (c.Cause == election.LessFit || c.Cause == election.Unable) {
		why = e.reason
	}
	switch {
	case c.To == election.Offering:
		e.parting = why
	case c.To == election.Draining:
		l.opts.Event(notice.AddressHandedOver, e.Name, fmt.Sprintf("handed %s to %s: %s", e.Name, other, e.parting))
	case c.From == election.Offering && c.To == election.Holding:
		l.opts.Event(notice.AddressKept, e.Name, fmt.Sprintf("kept %s: %s did not take over", e.Name, other))
	case c.To == election.Holding && c.Peer != 0:
		l.recordTaking(e, fmt.Sprintf("took %s from %s: %s", e.Name, other, why))
	case c.To == election.Holding:
		l.recordTaking(e, fmt.Sprintf("took %s: %s", e.Name, why))
	case c.From == election.Draining && e.Exclusive: // it has had no drain
	case c.From == election.Draining:
		l.opts.Event(notice.AddressDrained, e.Name, fmt.Sprintf("let go of %s: %s", e.Name, why))
	case c.Peer != 0:
		l.opts.Event(notice.AddressReleased, e.Name, fmt.Sprintf("left %s to %s: %s", e.Name, other, why))
	default:
		l.opts.Event(notice.AddressReleased, e.Name, fmt.Sprintf("gave up %s: %s", e.Name, why))
	}
}

// recordTaking tells of an exclusive address only once it has its lease.
func (l *Loop) recordTaking(e *entry, story string) {
	if !e.Exclusive {
		l.opts.Event(notice.AddressTaken, e.Name, story)
		return
	}
	e.taking = story
	l.opts.Event(notice.LeaseAsked, e.Name, fmt.Sprintf("is next to hold %s, once any earlier lease on it has run out", e.Name))
}
