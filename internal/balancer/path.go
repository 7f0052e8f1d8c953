package balancer

import (
	"cmp"

	"drover/internal/api"
	"drover/internal/balancer/kernel"
	"drover/internal/config"
	"drover/internal/notice"
)

// Kernel is the kernel path of the Set's balancers. It does nothing until the
// caller starts it, and stops with the Set.
func (s *Set) Kernel() *kernel.Path { return s.kernel }

// SetAddresses names the floating addresses, for the next Apply.
func (s *Set) SetAddresses(addresses []config.Address) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sources.Addresses = addresses
}

// tellKernel passes on the config and the pools. The caller holds s.mu.
func (s *Set) tellKernel() {
	setup := kernel.Setup{Addresses: s.sources.Addresses, Nodes: s.sources.Nodes}
	for _, b := range *s.balancers.Load() {
		if b.routeOf == "" {
			setup.Balancers = append(setup.Balancers, kernel.Balancer{Config: b.config, Pool: b.pool})
		}
	}
	s.kernel.Configure(setup)
}

// addKernel completes a balancer's status.
func (s *Set) addKernel(status *Status) {
	k := s.kernel.Status(status.Name)
	status.Connections += k.Connections
	status.Path, status.PathReason = string(config.PathProxy), k.Reason
	warn := func(code notice.Code, format, reason string) {
		if reason != "" {
			status.Warnings.Add(code, format, status.Name, reason)
		}
	}
	var partly string
	if k.Active {
		status.Path, partly = string(config.PathKernel), "balancer %s uses the proxy in part: %s"
	}
	warn(notice.KernelFallback, cmp.Or(partly, "balancer %s uses the proxy, not the kernel path: %s"), k.Reason)
	warn(notice.KernelUncopied, "balancer %s: %s, so they would not survive a failover to it", k.Uncopied)
}

// addKernelClients counts a balancer's flows among its clients.
func (s *Set) addKernelClients(name string, clients *api.ClientStats) {
	k := s.kernel.Status(name)
	clients.Current += k.Connections
	clients.Total += k.Total
	clients.Copies = k.Copies
	clients.Peak = max(clients.Peak, k.Peak, clients.Current)
}
