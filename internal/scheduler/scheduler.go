package scheduler

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"drover/internal/notice"
)

// overdueAfter is how long the other nodes watch work left undone before one of
// them takes the lead.
const overdueAfter = 5 * time.Second

// Stored is the schedule as a quorum has it.
type Stored struct {
	Schedule
	Version int64  // for Store.Swap
	Index   int64  // of the store as a whole
	Era     string // of the store, which a restored Schedule does not have
	Config  string // the digest of the cluster's revision
}

// Store holds the schedule.
type Store interface {
	// Fetch sees every write that was acknowledged before it began.
	Fetch(ctx context.Context) (Stored, error)
	// Swap writes the schedule if it still has this version.
	Swap(ctx context.Context, next Schedule, version int64) error
}

// Scheduler runs on every node. Each works out the next schedule; the one that
// wrote the last writes it, unless it is down or leaves work undone.
type Scheduler struct {
	store Store
	event notice.Recorder
	now   func() time.Time

	mu     sync.Mutex
	timers timers // its maps do not change once they are here
}

// New makes a Scheduler.
func New(store Store, event notice.Recorder) *Scheduler {
	return &Scheduler{store: store, event: event, now: time.Now}
}

// look plays a round and leaves no trace of it.
func (s *Scheduler) look(v View) *round {
	s.mu.Lock()
	t := s.timers
	s.mu.Unlock()
	return newRound(v, t.next(s.now()))
}

// Due reports whether time alone has brought something about since the last Step.
func (s *Scheduler) Due() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	due := s.timers.due
	return due != nil && !due.IsZero() && !s.now().Before(*due)
}

// Step does what is due. Call it, from one goroutine, after every change of the
// View, after a failure, and when Due says so.
func (s *Scheduler) Step(ctx context.Context, v View) error {
	r := s.look(v)
	due := !v.Idle() && r.changes() && r.leads()
	s.mu.Lock()
	s.timers = r.timers
	s.mu.Unlock()
	if !due {
		return nil
	}
	stored, err := s.store.Fetch(ctx)
	if err != nil || stored.Serial != v.Schedule.Serial || stored.Era != v.Era || stored.Config != v.Config {
		return err // the View is about to change
	}
	if err := s.store.Swap(ctx, r.finish(stored.Index), stored.Version); err != nil {
		return err
	}
	s.event.Record(r.events...)
	return nil
}

// Idle reports whether the cluster has nothing to schedule.
func (v View) Idle() bool {
	runs := func(m Member) bool { return len(v.Reports[m.ID].Copies) > 0 }
	return len(v.Services) == 0 && len(v.Schedule.Assignments) == 0 && !slices.ContainsFunc(v.Members, runs)
}

func (r *round) changes() bool {
	was, is := r.Schedule, r.next
	return r.paused == "" && (r.reassigns() || r.judges() || was.Era != is.Era || was.Restored != is.Restored ||
		!slices.Equal(was.Homes, is.Homes) || !slices.Equal(was.Abandoned, is.Abandoned) ||
		!slices.Equal(was.Bars, is.Bars) || !samePins(was.Images, is.Images) || !maps.Equal(was.Absences, is.Absences))
}

func (r *round) reassigns() bool {
	return !slices.EqualFunc(r.Schedule.Assignments, r.next.Assignments, func(a, b Assignment) bool {
		return a.Key == b.Key && a.Host == b.Host && a.Phase == b.Phase && a.Serial == b.Serial && a.Canary == b.Canary
	})
}

// judges reports whether the round has learnt something of a copy or a version.
func (r *round) judges() bool {
	return !slices.EqualFunc(r.Schedule.Assignments, r.next.Assignments, func(a, b Assignment) bool { return a.Conduct == b.Conduct }) ||
		!maps.Equal(goodVersions(r.Schedule), goodVersions(r.next))
}

func (r *round) leads() bool {
	leader := r.member(r.Schedule.Leader)
	if leader.ID == r.Self {
		return true
	}
	heir := slices.IndexFunc(r.Members, func(m Member) bool { return m.Heard })
	if heir >= 0 && r.Members[heir].ID == r.Self && !leader.Heard && (r.reassigns() || !leader.Alive) {
		return true
	}
	return r.lasted(condition{what: "overdue", number: r.Schedule.Serial}, overdueAfter, r.reassigns() || r.judges())
}

// Leased lists the fencing numbers of a node's exclusive replicas that may run
// for a Lease from when the Fetch began.
func (s Stored) Leased(node string) (keys map[Key]uint64) {
	keys = map[Key]uint64{}
	for _, a := range s.Assignments {
		if s.Format <= Format && s.Schedule.Era == s.Era && a.ID == node && a.Runs() && a.Fence != 0 {
			keys[a.Key] = a.Fence
		}
	}
	return keys
}
