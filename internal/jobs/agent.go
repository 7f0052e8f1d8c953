package jobs

import (
	"time"

	"drover/internal/api"
	"drover/internal/config"
	"drover/internal/notice"
)

// beatsPerLease is how often a claim is renewed within its lease.
const beatsPerLease = 8

// View is one job as one node knows it, while that has a quorum.
type View struct {
	Name   string
	Job    *config.Job // nil: it has left the config
	Record Record
	Index  int64 // of the store, when the record was read
	// Behind says that the cluster has another config, so the node tends only its own attempts.
	Behind bool

	Era      string
	EraAge   time.Duration // since this node first saw the era
	Restored bool          // the store is not in its first generation

	Now    time.Time     // by the cluster's clocks
	Uptime time.Duration // by this node's own, which is never set

	Node       string
	Able       bool     // this node may start an attempt
	Unenforced string   // the limits that it cannot set
	Candidates []string // the nodes that might, by name
	// Held are the attempts that this node has been given, by fence. One that has not ended is nil.
	Held map[int64]*Outcome
}

// Unwanted reports whether an attempt of this node is to be ended. Like Done, it is to be
// acted on only with a record from a quorum.
func (v View) Unwanted(fence int64) bool {
	if v.Record.Current.runs(fence) {
		return v.Record.Current.Cancelled
	}
	return v.settled()
}

// Done reports whether an attempt of this node has ended, and the record needs no word of it.
func (v View) Done(fence int64) bool {
	return v.Held[fence] != nil && v.settled() && !v.Record.Current.runs(fence) && v.Record.lost(fence) < 0
}

// settled reports whether the record has all that will be known of the past.
func (v View) settled() bool {
	return v.Record.Format <= Format && (v.Record.Era == v.Era || v.Record.Format == 0 && v.Job == nil)
}

// Decision is what to do with a job's record, if that has not changed meanwhile.
type Decision struct {
	Next   *Record // nil: it stays, unless Remove is set
	Remove bool
	Events notice.Events // to record once it is done

	renews bool // Next has a new beat of this node's claim
}

// Grant lets an attempt run on this node. One that is not Held is to start.
type Grant struct {
	Run   Run
	Until time.Duration // in Uptime
	// Declined says that the node has been drained, or the like, since it claimed the attempt.
	// That is to end unstarted, so that another node gets the run.
	Declined bool
}

// Agent is one keeper's part in one job. What it remembers is lost with the keeper.
type Agent struct {
	Keeper string // names this process, and no other before or after it

	started int64 // the latest fence that it has started
	granted Grant
	newest  Record // of all that it has seen, for after a restore
	quiet   timer[mark]
	offered timer[offer]
}

// mark changes whenever the current run does.
type mark struct {
	number int
	state  api.RunState
	claim  Claim
}

// timer measures how long something has stayed the same. No time is compared between nodes.
type timer[T comparable] struct {
	value T
	since time.Duration
}

func (t *timer[T]) lasted(value T, uptime time.Duration) time.Duration {
	if value != t.value {
		t.value, t.since = value, uptime
	}
	return uptime - t.since
}

// Remember notes a record that the node has, with or without a quorum.
func (a *Agent) Remember(r Record) {
	if r.Serial > a.newest.Serial {
		a.newest = r
	}
}

// Pause says that there is no quorum. Waiting begins anew, so that after an outage a
// node can tell of its attempt before the others give that up.
func (a *Agent) Pause() { a.quiet = timer[mark]{} }

// Decide may be called with any record, however old.
func (a *Agent) Decide(v View) Decision {
	if v.Record.Format > Format || a.newest.Format > Format {
		return Decision{}
	}
	a.Remember(v.Record)
	if v.Job == nil && !v.Behind {
		a.newest.Schedule = "" // it misses nothing while it is out of the config
	}
	if v.Record.Era != v.Era && a.newest.Era != v.Era && a.newest.Serial > v.Record.Serial && (v.Job != nil || v.Record.Format > 0) {
		return Decision{Next: new(a.newest)} // the store has been set back
	}
	s := &step{View: v, agent: a, next: v.Record.clone()}
	s.quiet = a.quiet.lasted(mark{s.next.Current.Number, s.next.Current.State, s.next.Current.Claim}, v.Uptime)
	s.take()
	switch {
	case s.changed:
		renews := s.holds(s.next.Current)
		if renews {
			s.next.Current.Claim.Beat++
		}
		return Decision{Next: new(s.next.Numbered(v.Index)), Events: s.events, renews: renews}
	case v.Job == nil && !v.Behind && v.Record.Format > 0 && s.next.Current.State != api.RunRunning:
		return Decision{Remove: true}
	}
	return Decision{}
}

// Written must follow the successful write of a Decision's Next, with the View that led
// to it. Only Able is to be brought up to date.
func (a *Agent) Written(v View, d Decision) (grant Grant, granted bool) {
	a.Remember(*d.Next)
	run := d.Next.Current
	if !d.renews {
		return Grant{}, false
	}
	_, held := v.Held[run.Claim.Fence]
	a.granted = Grant{Run: run, Until: v.Uptime + run.Claim.Lease, Declined: !held && !v.Able}
	a.started = max(a.started, run.Claim.Fence)
	return a.granted, true
}

// holds reports whether a run's attempt is this node's. An attempt that it has claimed
// and not started is so only in the same process: any other cannot know that.
func (a *Agent) holds(run Run, held map[int64]*Outcome) bool {
	_, has := held[run.Claim.Fence]
	return run.State == api.RunRunning && (has || run.Claim.Keeper == a.Keeper && run.Claim.Fence > a.started)
}

func (a *Agent) mustRenew(claim Claim, uptime time.Duration) bool {
	return a.granted.Run.Claim.Fence != claim.Fence || uptime >= a.granted.Until-claim.Lease+claim.Lease/beatsPerLease
}
