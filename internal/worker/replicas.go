package worker

import (
	"slices"

	"drover/internal/api"
	"drover/internal/config"
	"drover/internal/dns"
)

// setReplicas takes the places of the replicas. With none it keeps those that it knows.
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
