package workers

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"time"

	"drover/internal/api"
	"drover/internal/balancer"
	"drover/internal/worker/protocol"
)

// Status describes the balancers. Connections include those of retired workers.
func (s *Supervisor) Status(ctx context.Context) ([]balancer.Status, error) {
	name := func(b balancer.Status) string { return b.Name }
	return askAll(ctx, s, protocol.Status, name, func(b *balancer.Status, old balancer.Status) { b.Connections += old.Connections })
}

var errNoWorker = errors.New("no worker is running")

// Ask puts a question to the current worker.
func Ask[T any](ctx context.Context, s *Supervisor, op protocol.Op[protocol.Nothing, T]) (none T, err error) {
	workers := s.workers()
	if len(workers) == 0 {
		return none, errNoWorker
	}
	return call(ctx, workers[0], op, protocol.Nothing{})
}

// askAll returns the current worker's list, with each retired one's items added to those of the same name.
func askAll[T any](ctx context.Context, s *Supervisor, op protocol.Op[protocol.Nothing, []T], name func(T) string, add func(*T, T)) ([]T, error) {
	workers := s.workers()
	if len(workers) == 0 {
		return nil, errNoWorker
	}
	all, err := call(ctx, workers[0], op, protocol.Nothing{})
	for _, p := range workers[1:] {
		more, _ := call(ctx, p, op, protocol.Nothing{}) // it may just have ended
		for _, old := range more {
			if i := slices.IndexFunc(all, func(item T) bool { return name(item) == name(old) }); i >= 0 {
				add(&all[i], old)
			}
		}
	}
	return all, err
}

// Cut resets the balanced connections to these IPs. It waits only briefly.
func (s *Supervisor) Cut(ips []netip.Addr) {
	ctx, cancel := context.WithTimeout(context.Background(), 200*time.Millisecond)
	defer cancel()
	if err := orderAll(ctx, s, protocol.Cut, ips); err != nil {
		s.opts.Log.Warn("cannot reset a worker's connections", "error", err)
	}
}

// CutBackend resets the connections to a backend.
func (s *Supervisor) CutBackend(ctx context.Context, ref api.BackendRef) error {
	return orderAll(ctx, s, protocol.CutBackend, ref)
}

// orderAll gives an order to the current worker and to the retired ones.
func orderAll[T any](ctx context.Context, s *Supervisor, op protocol.Op[T, protocol.Nothing], order T) (failure error) {
	for _, p := range s.workers() {
		if _, err := call(ctx, p, op, order); err != nil && !p.ended() {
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
