package discovery

import (
	"fmt"
	"net/netip"

	"drover/internal/balancer/pool"
	"drover/internal/config"
)

// addReplicas adds a service's ready replicas. One that is left out keeps its
// connections, like any backend that leaves a pool.
func (s *search) addReplicas(entry config.Backend) {
	for _, r := range s.Replicas {
		entry.Port = r.Ports[entry.PortName]
		if r.Service != entry.Service || !r.Addr.IsValid() || entry.Port == 0 {
			continue
		}
		if r.Unheard {
			s.found.Unattended = append(s.found.Unattended, netip.AddrPortFrom(r.Addr.Unmap(), entry.Port))
		}
		// Where only the check admits a backend, it also judges a replica whose keeper is
		// gone. That one may still be the primary, and no other could stand in.
		if r.Ready || r.Unheard && s.balancer.Policy.CutWhenDown {
			s.addAs(pool.Role{Service: r.Service, Canary: r.Canary}, entry, fmt.Sprintf("%s-%d", r.Service, r.Index), r.Addr)
		}
	}
}
