package discovery

import (
	"fmt"

	"drover/internal/balancer/pool"
	"drover/internal/config"
)

// addReplicas adds a service's ready replicas. One that is left out keeps its
// connections, like any backend that leaves a pool.
func (s *search) addReplicas(entry config.Backend) {
	for _, r := range s.Replicas {
		if entry.Port = r.Ports[entry.PortName]; r.Service == entry.Service && r.Ready && r.Addr.IsValid() && entry.Port != 0 {
			s.addAs(pool.Role{Service: r.Service, Canary: r.Canary}, entry, fmt.Sprintf("%s-%d", r.Service, r.Index), r.Addr)
		}
	}
}
