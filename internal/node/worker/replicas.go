package worker

import (
	"context"
	"reflect"

	"drover/internal/api"
)

// SetReplicas says where the replicas of the cluster's services are. It does not
// block. Until the first call, a worker that was inherited keeps what it knows.
func (s *Supervisor) SetReplicas(replicas []api.Location) {
	s.mu.Lock()
	s.setup.Replicas = append([]api.Location{}, replicas...)
	s.mu.Unlock()
	offer(s.wake, struct{}{})
}

// tellReplicas passes on a change. The caller holds s.work.
func (s *Supervisor) tellReplicas(ctx context.Context, p *process) error {
	s.mu.Lock()
	replicas := s.setup.Replicas
	s.mu.Unlock()
	if reflect.DeepEqual(replicas, s.toldReplicas) {
		return nil
	}
	if _, err := call[nothing](ctx, p, opReplicas, replicas); err != nil {
		return err
	}
	s.toldReplicas = replicas
	return nil
}

// setReplicas is the worker's side of SetReplicas.
func (s *server) setReplicas(replicas []api.Location) {
	if replicas != nil {
		s.balancers().SetReplicas(replicas)
	}
}
