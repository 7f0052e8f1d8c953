package workers

import (
	"context"
	"maps"
	"reflect"
	"slices"

	"drover/internal/api"
	"drover/internal/config"
	"drover/internal/dns"
	"drover/internal/wakeup"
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
	if _, err := call[nothing](ctx, p, opReplicas, replicas); err != nil {
		return err
	}
	s.toldReplicas = replicas
	for _, retired := range s.workers() {
		if retired != p { // it still balances the requests on its connections
			_, _ = call[nothing](ctx, retired, opReplicas, replicas) // it may just have ended
		}
	}
	return nil
}

// setReplicas is the worker's side of SetReplicas.
func (s *server) setReplicas(replicas []api.Location) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if replicas != nil {
		s.replicas = replicas
	}
	s.set.SetReplicas(s.replicas)
	s.dns.SetServices(dnsServices(s.services, s.replicas))
}

// dnsServices puts the later of two copies of a replica first, as it is the newer.
func dnsServices(services []config.Service, replicas []api.Location) (named []dns.Service) {
	for _, s := range services {
		service := dns.Service{Name: s.Name}
		for _, at := range slices.Backward(replicas) {
			if at.Service != s.Name || !at.Addr.IsValid() {
				continue
			}
			r := dns.Replica{Index: at.Index, Addr: at.Addr}
			for _, port := range s.Ports {
				if number := at.Ports[port.Name]; number != 0 {
					r.Ports = append(r.Ports, dns.Port{Name: port.Name, Number: number})
				}
			}
			if at.Ready {
				service.Ready = append(service.Ready, r)
			} else {
				service.Others = append(service.Others, r)
			}
		}
		named = append(named, service)
	}
	return named
}
