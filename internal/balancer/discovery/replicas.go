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
		// Where only the check admits a backend, it also judges a replica whose keeper is
		// gone. That one may still be the primary, and no other could stand in.
		offered := r.Ready || r.Unheard && s.balancer.Policy.CutWhenDown
		if entry.Port = r.Ports[entry.PortName]; r.Service == entry.Service && offered && r.Addr.IsValid() && entry.Port != 0 {
			s.addAs(pool.Role{Service: r.Service, Canary: r.Canary}, entry, fmt.Sprintf("%s-%d", r.Service, r.Index), r.Addr)
		}
	}
}
