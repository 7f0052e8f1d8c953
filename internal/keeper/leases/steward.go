package leases

import (
	"context"
	"log/slog"
	"time"

	"drover/internal/lease/majority"
	"drover/internal/wakeup"
)

const (
	// stepEvery is the pace of a change of the roll, and slowEvery that of one that is stuck.
	stepEvery = 25 * time.Millisecond
	slowEvery = time.Second
	stepLimit = 5 * time.Second
)

// Standing is what a node knows of the store without asking it.
type Standing struct {
	majority.Store // but for Index
	Record         majority.Record
	Leads          bool
	Needed         bool // the config has an exclusive address
}

// Store is the cluster's store.
type Store interface {
	Standing() Standing
	// Amend reads the record from a quorum, and replaces it if change says so and nobody else has.
	Amend(ctx context.Context, change func(r majority.Record, era string, index uint64) (majority.Record, bool)) error
}

// Steward gives the loop each roll that the store has. On the store's leader it also makes the next.
type Steward struct {
	log   *slog.Logger
	loop  Loop
	wake  chan struct{}
	seen  majority.Record // the last that did not follow the store
	since time.Time       // when that was first seen; zero while there is nothing to do
}

// NewSteward returns one that does nothing before Run.
func NewSteward(log *slog.Logger, loop Loop) *Steward {
	return &Steward{log: log, loop: loop, wake: make(chan struct{}, 1)}
}

// Changed says that the Standing may have. It does not block.
func (s *Steward) Changed() { wakeup.Raise(s.wake) }

// Run works until ctx ends.
func (s *Steward) Run(ctx context.Context, store Store) error {
	for {
		wait := wakeup.Never
		if s.step(ctx, store, time.Now()) {
			wait = min(max(time.Since(s.since)/4, stepEvery), slowEvery)
		}
		if !wakeup.Wait(ctx, s.wake, wait) {
			return nil
		}
	}
}

// step reports whether a change is under way.
func (s *Steward) step(ctx context.Context, store Store, now time.Time) bool {
	standing := store.Standing()
	census, err := s.loop.Census(ctx, standing.Record.Roll)
	// A roll, once made, is kept up: an exclusive address may come back when its last voters are long gone.
	needed := standing.Needed || census.Roll.Epoch != 0
	if err != nil || !needed || !standing.Leads || standing.Record.Follows(standing.Store, census) {
		s.since = time.Time{}
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, stepLimit)
	defer cancel()
	if s.since.IsZero() {
		s.since = now
	}
	err = store.Amend(ctx, func(record majority.Record, era string, index uint64) (majority.Record, bool) {
		if record.Roll.Compare(s.seen.Roll) != 0 {
			s.seen = record
			s.since = now
		}
		census, err := s.loop.Census(ctx, record.Roll)
		if err != nil || era != standing.Era {
			return record, false
		}
		standing.Index = index
		return record.Next(standing.Store, census, now.Sub(s.since))
	})
	if err != nil {
		s.log.Debug("cannot change the voters of the exclusive addresses yet", "error", err)
	}
	return true
}
