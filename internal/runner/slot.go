package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"time"

	"drover/internal/config"
	"drover/internal/lease"
	"drover/internal/notice"
	"drover/internal/runner/guard"
	"drover/internal/wakeup"
)

const (
	// adoptPatience is how long a starting keeper waits for a guard's report.
	adoptPatience = time.Second
	// spawnPause is the least time between two guards of one replica.
	spawnPause = time.Second
)

// goal is a Wanted with its lease set apart, so that a renewal changes no record.
type goal struct {
	Wanted
	lease lease.End
}

// slot is the keeper's side of one replica.
type slot struct {
	runner *Runner
	key    Key
	dir    string
	wake   chan struct{}

	// These are shared.
	goal   *goal // nil: not wanted
	tended bool
	shown  Replica
	ports  map[string]uint16 // replaced, never changed
	// holds is set while something of the replica may run, and so have its
	// ports and data.
	holds *config.Program

	// The rest belongs to tend.
	record    record
	guardConn *guardConn
	report    guard.Report
	launched  *guard.Launch // the last sent on link
	ordered   guard.Order   // likewise, without its Launch
	spawned   time.Time
	// untidy is set from a guard's start until one reports that all has ended.
	untidy     bool
	leaving    time.Time // since when it is not wanted
	ready      readiness
	reviver    reviver
	inspection *inspection
	settled    Replica // of a job's attempt that gets no further guard
}

// newSlot adds a slot. The caller holds r.mu.
func (r *Runner) newSlot(key Key) *slot {
	s := &slot{runner: r, key: key, dir: r.folders(key, false).Own, wake: make(chan struct{}, 1)}
	s.shown = Replica{Key: key, State: Starting, Since: time.Now()}
	r.slots[key] = s
	return s
}

func (s *slot) poke() { wakeup.Raise(s.wake) }

func (s *slot) shared(do func()) {
	s.runner.mu.Lock()
	defer s.runner.mu.Unlock()
	do()
}

func (s *slot) workload() config.Workload {
	if w := s.record.Replica.Workload; w != nil {
		return *w
	}
	return config.Workload{}
}

// adopt takes over what an earlier keeper left in the slot's folder.
func (s *slot) adopt() {
	var err error
	if s.record, err = readRecord(s.dir); err != nil {
		s.runner.opts.Log.Warn("a replica's record is unreadable", "replica", s.key.Name(), "error", err)
	}
	s.ports = s.record.Ports
	if _, err := os.Stat(filepath.Join(s.dir, socketFile)); err == nil {
		s.untidy, s.holds = true, new(s.workload().Program)
	}
	s.shown.State, s.shown.Reason, s.shown.Fence = Waiting, "it was not running when the node started", s.record.Replica.Fence
	if s.guardConn, _ = dial(s.dir, s.poke); s.guardConn == nil { // tend tries again
		return
	}
	s.guardConn.awaitReport(adoptPatience)
	s.hear()
	s.shown = s.describe()
	s.shown.Since = time.Now()
}

func (s *slot) tend(ctx context.Context) {
	defer func() {
		s.ready.end()
		if s.guardConn != nil {
			s.guardConn.close()
		}
	}()
	for {
		again, gone := s.step(ctx)
		if gone || !wakeup.Wait(ctx, s.wake, cmp.Or(again, wakeup.Never)) {
			return
		}
	}
}

// step does what is due, and says when to look again if nothing else happens.
func (s *slot) step(ctx context.Context) (again time.Duration, gone bool) {
	var (
		want *goal
		told bool
	)
	s.shared(func() { want, told = s.goal, s.runner.told })
	s.hear()
	if told {
		s.update(want)
	}
	if s.guardConn == nil && told {
		obstacle := s.obstacle(want)
		switch {
		case want == nil && !s.untidy:
			return spawnPause, s.remove()
		case obstacle.State != "" && !s.untidy:
			s.show(obstacle)
			return spawnPause, false
		case time.Since(s.spawned) < spawnPause:
		default:
			if err := s.connect(); err != nil {
				s.show(s.settle(Replica{State: Failed, Reason: "starting its guard: " + err.Error()}, "its guard could not: "+err.Error()))
				return spawnPause, false
			}
		}
	}
	if s.guardConn == nil {
		s.show(s.describe())
		return spawnPause / 4, false
	}
	s.watchReadiness(ctx)
	s.inspectImage(ctx)
	if told {
		again = s.command(want)
	} else if s.runsAsRoot() { // that cannot wait for the schedule
		s.send(guard.Order{ReadyRun: s.ready.readyRun(), Stop: s.ordered.Stop}, s.draft())
	}
	s.show(s.describe())
	if s.launch() == nil {
		again = spawnPause / 4 // nothing tells of a new address
	}
	return again, false
}

// hear takes in the guard's latest report.
func (s *slot) hear() {
	if s.guardConn == nil {
		return
	}
	report, ended := s.guardConn.state()
	if s.report.Phase == "" && report.Phase != "" {
		s.ready.inherit(report)
		if report.Phase == guard.Running { // the record may be older, or lost
			s.shared(func() { s.ports = report.Ports })
		}
	}
	s.report = report
	if !ended {
		return
	}
	s.guardConn, s.launched, s.ordered, s.report = nil, nil, guard.Order{}, guard.Report{}
	s.ready.end()
	s.ready = readiness{}
	if s.untidy = report.Phase != guard.Done; s.untidy {
		s.runner.opts.Event(notice.ReplicaExited, s.key.Service, s.key.Name()+" has lost its guard")
		return
	}
	os.Remove(filepath.Join(s.dir, socketFile))
	s.shared(func() {
		s.holds = nil
		for _, other := range s.runner.slots {
			other.poke()
		}
	})
}

// update brings the record up to date, and gives a wanted replica its ports.
func (s *slot) update(want *goal) {
	next := s.record
	next.Wanted = want != nil
	if want != nil {
		kept := next.Replica.Workload
		next.Replica = want.Wanted
		next.Replica.Pin = cmp.Or(want.Pin, s.record.Replica.Pin)
		if want.Workload == nil {
			next.Replica.Workload = kept
		}
		if w := next.Replica.Workload; w != nil {
			next.Ports = s.choosePorts(w.Ports)
		}
	}
	if reflect.DeepEqual(next, s.record) {
		return
	}
	s.record = next
	if err := next.write(s.dir); err != nil {
		s.runner.opts.Log.Warn("a replica is not recorded, and will not come back after a reboot without a quorum", "replica", s.key.Name(), "error", err)
	}
}

// obstacle says what keeps the replica from starting. If nothing does, it takes
// the replica's ports and data.
func (s *slot) obstacle(want *goal) (in Replica) {
	switch {
	case want == nil:
		return Replica{State: Stopping}
	case s.settled.Outcome != nil:
		return s.settled
	case s.runner.opts.NoExec:
		return s.settle(Replica{State: Failed, Reason: noExecReason}, noExecReason)
	case s.runner.halted():
		return s.settle(Replica{State: Waiting, Reason: haltedReason}, "its node is shutting down")
	case s.record.Replica.Workload == nil:
		return Replica{State: Failed, Reason: "its version is no longer in the config, and this node has never run it"}
	case !s.runner.opts.Address().IsValid():
		return Replica{State: Waiting, Reason: "its node has no address yet"}
	}
	mine := s.workload().Program
	s.shared(func() {
		for _, other := range s.runner.sorted() {
			theirs := other.holds
			if other == s || theirs == nil || s.holds != nil {
				continue
			}
			twin := other.key.Service == s.key.Service && other.key.Index == s.key.Index
			if twin && (mine.Data || mine.Exclusive || theirs.Data || theirs.Exclusive) {
				in = Replica{State: Waiting, Reason: "its other version has not ended yet"}
			}
			for _, port := range theirs.FixedPorts() {
				if slices.Contains(mine.FixedPorts(), port) {
					in = Replica{State: Waiting, Reason: fmt.Sprintf("%s still has port %d", other.key.Name(), port)}
				}
			}
		}
		if in.State == "" {
			s.holds = &mine
		}
	})
	return in
}

// connect reaches the replica's guard, and starts one if there is none. A new
// guard first ends whatever its predecessor left.
func (s *slot) connect() (err error) {
	s.spawned = time.Now()
	if s.guardConn, err = dial(s.dir, s.poke); s.guardConn != nil || err != nil {
		return err
	}
	// A fork holds one of the keeper's threads until the child runs, and a crowd of
	// starting guards makes that long enough to miss heartbeats. So they take turns.
	s.runner.spawning.Lock()
	defer s.runner.spawning.Unlock()
	if err := spawn(s.dir, s.key); err != nil {
		return err
	}
	s.untidy = true
	if s.guardConn, err = dial(s.dir, s.poke); s.guardConn == nil && err == nil {
		return errors.New("it ended at once")
	}
	if err == nil {
		s.guardConn.awaitReport(time.Second)
	}
	return err
}

// remove deletes the slot, unless it is wanted again.
func (s *slot) remove() (gone bool) {
	r := s.runner
	if err := os.RemoveAll(s.dir); err != nil {
		r.opts.Log.Warn("a replica's folder is left behind", "error", err)
	}
	s.record.Wanted = false
	s.shared(func() {
		if gone = s.goal == nil; gone {
			delete(r.slots, s.key)
		}
	})
	if gone {
		r.opts.Event(notice.ReplicaStopped, s.key.Service, s.key.Name()+" has stopped")
		r.opts.Changed()
		if !r.opts.Jobs {
			r.pruneLogs(s.key.Service)
		}
	}
	return gone
}
