package workers

import (
	"context"
	"errors"
	"slices"
	"time"

	"drover/internal/api"
	"drover/internal/wakeup"
	"drover/internal/worker/protocol"
)

// SetOverrides gives the workers, present and future, what operators have said of
// backends. If the current one cannot be told now, the error says so and Run keeps
// trying.
func (s *Supervisor) SetOverrides(ctx context.Context, overrides []api.Override) error {
	s.work.Lock()
	defer s.work.Unlock()
	s.mu.Lock()
	s.setup.Overrides = overrides
	current, configured := s.current, s.cfg != nil
	s.mu.Unlock()
	if !configured {
		return nil
	}
	var failure error
	for _, p := range s.workers() {
		// A retired worker still balances the requests on its connections.
		if _, err := call(ctx, p, protocol.Overrides, overrides); err != nil && p == current {
			s.synced, failure = false, err
			wakeup.Raise(s.wake)
		}
	}
	return failure
}

// CutBackend resets the connections to a backend, also those of retired workers.
func (s *Supervisor) CutBackend(ctx context.Context, ref api.BackendRef) (failure error) {
	for _, p := range s.workers() {
		if _, err := call(ctx, p, protocol.CutBackend, ref); err != nil && !p.ended() {
			failure = errors.Join(failure, err)
		}
	}
	return failure
}

// Stats returns the current worker's counters. Open connections include those of
// retired workers.
func (s *Supervisor) Stats(ctx context.Context) ([]api.PoolStats, error) {
	return askAll(ctx, s, protocol.Stats, func(pool api.PoolStats) string { return pool.Name }, addConnections)
}

func addConnections(pool *api.PoolStats, old api.PoolStats) {
	if pool.Clients != nil && old.Clients != nil {
		pool.Clients.Current += old.Clients.Current
	}
	for _, backend := range old.Backends {
		if i := slices.IndexFunc(pool.Backends, func(b api.BackendStats) bool { return b.Address == backend.Address }); i >= 0 {
			pool.Backends[i].Connections += backend.Connections
		}
	}
}

// noteScanned remembers what a worker's scans have found. The next worker asks
// those hosts first, and so has backends long before it has been round its ranges.
func (s *Supervisor) noteScanned(ctx context.Context, p *process) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	if scanned, err := call(ctx, p, protocol.Scanned, protocol.Nothing{}); err == nil {
		s.mu.Lock()
		s.setup.Scanned = scanned
		s.mu.Unlock()
	}
}
