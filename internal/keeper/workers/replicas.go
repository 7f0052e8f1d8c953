package workers

import (
	"context"
	"maps"
	"reflect"
	"slices"

	"drover/internal/api"
	"drover/internal/wakeup"
	"drover/internal/worker/protocol"
)

// SetReplicas says where the replicas of the cluster's services are. It does not
// block. Until the first call, a worker that was inherited keeps what it knows.
func (s *Supervisor) SetReplicas(replicas []api.Location) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.setup.Replicas == nil || !slices.EqualFunc(replicas, s.setup.Replicas, sameLocation) {
		s.setup.Replicas = append([]api.Location{}, replicas...)
		wakeup.Raise(s.wake)
	}
}

func sameLocation(a, b api.Location) bool {
	return a.Service == b.Service && a.Index == b.Index && a.Node == b.Node && a.Addr == b.Addr && a.Ready == b.Ready && maps.Equal(a.Ports, b.Ports)
}

// tellReplicas passes on a change. The caller holds s.work.
func (s *Supervisor) tellReplicas(ctx context.Context, p *process) error {
	s.mu.Lock()
	replicas := s.setup.Replicas
	s.mu.Unlock()
	if reflect.DeepEqual(replicas, s.toldReplicas) {
		return nil
	}
	if _, err := call(ctx, p, protocol.Replicas, replicas); err != nil {
		return err
	}
	s.toldReplicas = replicas
	for _, retired := range s.workers() {
		if retired != p { // it still balances the requests on its connections
			_, _ = call(ctx, retired, protocol.Replicas, replicas) // it may just have ended
		}
	}
	return nil
}
