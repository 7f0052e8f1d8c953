package floating

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"drover/internal/address"
	"drover/internal/config"
	"drover/internal/election"
	"drover/internal/lease"
	"drover/internal/lease/majority"
	"drover/internal/notice"
	"drover/internal/phrase"
)

// The election chooses an exclusive address's holder as it does any other. But that node has
// the address only under a lease, and a node that could get none is not eligible.

// leaseOverdue is when every promise to an earlier holder must have run out.
var leaseOverdue = 2 * lease.Wait(lease.AddressLength)

// leasehold is an entry's state if its address is exclusive.
type leasehold struct {
	claim   []election.Key // what it asks the voters for; nil unless the election has chosen this node
	fence   uint64         // of its tenure; 0 without one
	latest  uint64         // of its last tenure
	waiting time.Time      // since when it has had a claim and no tenure
	taking  string         // the event that its tenure will begin with
}

// unleased reports whether the address needs a lease that this node does not have.
func (e *entry) unleased() bool { return e.Exclusive && e.fence == 0 }

// underLease confines what the kernel is asked to what the lease allows. No connection is passed on.
func (e *entry) underLease(want address.Want) address.Want {
	want.Fence = e.fence
	want.PassTo = nil
	want.Lost = false // no other node has it before this one has let go
	if e.unleased() {
		want.Mode = address.Released
	}
	return want
}

func firstLeases(opts Options, self election.NodeID) *majority.Node {
	if opts.From != nil && opts.From.Leases != nil {
		return majority.New(*opts.From.Leases)
	}
	return majority.New(majority.Start(opts.Clock(), self, rand.Uint64(), opts.Ledger))
}

// resumeLease goes on with a tenure from before an upgrade, if that has been quick enough.
func (l *Loop) resumeLease(e *entry) {
	if e.Exclusive {
		e.claim = slices.Sorted(slices.Values(e.keys))
		e.fence = l.tenure(e).Fence
		e.latest = e.fence
		e.notifier.fence = e.fence
	}
}

// pauseLeases waits out the holders of IPs that a config makes exclusive, as no voter knows of those.
func (l *Loop) pauseLeases(next *config.Config) {
	for _, e := range l.entries {
		takesOver := func(a config.Address) bool { return a.Exclusive && a.SharesIP(e.Address) }
		if !e.Exclusive && slices.ContainsFunc(next.Addresses, takesOver) {
			l.leases.Pause(l.opts.Clock())
		}
	}
}

// claimLeases asks for those that the election has given this node, and notes which it has.
func (l *Loop) claimLeases(now time.Time) {
	var claims [][]election.Key
	for _, e := range l.entries {
		e.claim = nil
		if e.Exclusive && l.engine.View(now, e.key).Role == election.Holding {
			e.claim = slices.Sorted(slices.Values(e.keys))
			claims = append(claims, e.claim)
		}
	}
	l.leases.Claim(claims)
	for _, e := range l.entries {
		l.noteTenure(now, e)
	}
	l.extendLeases()
	shortfall := l.findShortfall()
	l.stale = l.stale || shortfall != l.shortfall
	l.shortfall = shortfall
}

func (l *Loop) tenure(e *entry) majority.Tenure {
	if e.claim == nil {
		return majority.Tenure{}
	}
	return l.leases.Tenure(l.opts.Clock(), e.claim)
}

func (l *Loop) noteTenure(now time.Time, e *entry) {
	was := e.fence
	e.fence = l.tenure(e).Fence
	switch {
	case e.claim == nil || e.fence != 0:
		e.waiting = time.Time{}
	case e.waiting.IsZero():
		e.waiting = now
	}
	switch {
	case e.fence == was:
	case e.fence != 0:
		taking := e.taking
		if taking == "" {
			taking = "took " + e.Name + " under a new lease"
		}
		e.latest = e.fence
		e.taking = ""
		l.opts.Event(notice.AddressTaken, e.Name, fmt.Sprintf("%s; its fencing number is %d", taking, e.fence))
	case e.claim != nil:
		l.opts.Event(notice.LeaseLost, e.Name, fmt.Sprintf("let go of %s: no majority of the voters has renewed its lease in time", e.Name))
	}
}

// renewLeases does what is due, and returns when that is next, if before wake.
func (l *Loop) renewLeases(now, wake time.Time) time.Time {
	if l.report.Serial == l.plan.Serial {
		l.leases.Vacated()
	}
	if l.leases.Idle() {
		return wake
	}
	instant := l.opts.Clock()
	l.link.sendLeases(l.leases.Step(instant))
	l.extendLeases()
	if due := now.Add(time.Duration(l.leases.Due() - instant)); due.Before(wake) {
		return due
	}
	return wake
}

// extendLeases tells the kernel of the leases. It must know each before the plan that names it.
func (l *Loop) extendLeases() {
	ends := map[uint64]lease.End{}
	for _, e := range l.entries {
		tenure := l.tenure(e)
		ends[tenure.Fence] = tenure.End
		l.stale = l.stale || tenure.Fence != e.fence
	}
	l.kernel.Extend(ends)
}

func (l *Loop) receiveLease(from election.NodeID, m majority.Message) {
	l.stale = l.stale || m.Roll.Compare(l.leases.Roll()) > 0
	l.link.sendLeases(l.leases.Receive(l.opts.Clock(), from, m))
}

// findShortfall says why this node could get no lease, if it could not.
func (l *Loop) findShortfall() string {
	roll := l.leases.Roll()
	if roll.Epoch == 0 {
		return "it is exclusive, and the store has yet to name the voters of its lease"
	}
	peers := l.engine.Peers()
	inTouch := func(id election.NodeID) bool {
		return id == l.self || slices.ContainsFunc(peers, func(p election.Peer) bool { return p.ID == id && p.Alive && p.HearsMe })
	}
	if roll.Carried(inTouch) {
		return ""
	}
	missing := l.names(slices.DeleteFunc(roll.All(), inTouch))
	return "it is exclusive, and no majority of the voters can be reached; missing: " + strings.Join(missing, ", ")
}

func (l *Loop) names(ids []election.NodeID) []string {
	names := phrase.Each(ids, l.name)
	slices.Sort(names)
	return names
}

func (l *Loop) leaseWarnings(now time.Time, e *entry, v election.View) (warnings notice.Warnings) {
	switch {
	case !e.unleased():
	case e.claim != nil && now.Sub(e.waiting) > leaseOverdue:
		dissenters := l.names(l.leases.Dissenters(l.opts.Clock(), e.claim))
		warnings.Add(notice.LeaseRefused, "gets no lease for %s from %s", e.Name, strings.Join(dissenters, ", "))
	case v.Holder == 0 && l.shortfall != "" && l.leases.Roll().Epoch != 0 && l.engine.Phase() == election.Running:
		warnings.Add(notice.NoMajority, "knows no holder of %s: %s", e.Name, l.shortfall)
	}
	return warnings
}

// Census gives the loop the store's roll, and returns what it then knows of the voters.
func (l *Loop) Census(ctx context.Context, roll majority.Roll) (census majority.Census, err error) {
	err = l.await(ctx, func(time.Time) bool {
		if roll.Compare(l.leases.Roll()) > 0 {
			l.leases.Adopt(l.opts.Clock(), roll)
			l.stale = true
		}
		census = l.leases.Census()
		return true
	})
	return census, err
}

// AwaitUnsaved waits until there is a ledger to write.
func (l *Loop) AwaitUnsaved(ctx context.Context) (ledger majority.Ledger, err error) {
	err = l.await(ctx, func(time.Time) (unsaved bool) {
		ledger, unsaved = l.leases.Unsaved()
		return unsaved
	})
	return ledger, err
}

// Saved reports that a ledger is on the disk.
func (l *Loop) Saved(ctx context.Context, ledger majority.Ledger) error {
	return l.do(ctx, func() { l.leases.Saved(ledger) })
}
