package workers

import (
	"context"
	"errors"
	"fmt"

	"drover/internal/api"
	"drover/internal/worker/protocol"
)

// DNSStats returns the counters of the current worker's name server.
func (s *Supervisor) DNSStats(ctx context.Context) (api.DNSStats, error) {
	return askCurrent(ctx, s, protocol.DNSStats)
}

// Goroutines counts those of the current worker.
func (s *Supervisor) Goroutines(ctx context.Context) (int, error) {
	return askCurrent(ctx, s, protocol.Goroutines)
}

func askCurrent[T any](ctx context.Context, s *Supervisor, op protocol.Op[protocol.Nothing, T]) (none T, err error) {
	workers := s.workers()
	if len(workers) == 0 {
		return none, errors.New("no worker is running")
	}
	return call(ctx, workers[0], op, protocol.Nothing{})
}

// Condition judges the data path as a whole, by what is already known. Backends
// that fail do so for other nodes too, and do not count.
func (s *Supervisor) Condition() api.Condition {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.verdict.failures > 0:
		why := fmt.Sprintf("the worker fails the self-check: %v", s.verdict.why)
		return api.Condition{Unhealthy: why, Unready: why}
	case s.cfg == nil || !s.verdict.checked:
		return api.Condition{Unready: "it is starting"}
	}
	for _, l := range s.listens {
		if err := s.unbound[l]; err != nil {
			return api.Condition{Unready: "it " + err.Error()}
		}
	}
	for _, b := range s.cfg.Balancers {
		if !s.reach[b.Name].Checked {
			return api.Condition{Unready: "it has not yet checked the backends of " + b.Name}
		}
	}
	return api.Condition{}
}
