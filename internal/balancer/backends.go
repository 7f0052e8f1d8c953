package balancer

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"

	"drover/internal/api"
	"drover/internal/balancer/pool"
	"drover/internal/balancer/udp"
	"drover/internal/config"
	"drover/internal/notice"
)

// SetOverrides gives the pools what operators have said of their backends.
func (s *Set) SetOverrides(overrides []api.Override) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.overrides = overrides
	s.discover()
}

// overridesOf lists those of one pool. The caller holds s.mu.
func (s *Set) overridesOf(name string) []api.Override {
	return slices.DeleteFunc(slices.Clone(s.overrides), func(o api.Override) bool { return o.Pool != name })
}

// Scanned lists the hosts that scans have found.
func (s *Set) Scanned() []netip.Addr { return s.scans.Members() }

// Hint has the scans of the next Apply try these hosts first.
func (s *Set) Hint(scanned []netip.Addr) { s.scans.Hint(scanned) }

// Vetoes lists, by pool, the backends that get no client because their check said no.
type Vetoes map[string][]netip.AddrPort

// Vetoes is for the Inherit of a later worker. It never waits for a reload.
func (s *Set) Vetoes() Vetoes {
	vetoes := Vetoes{}
	for _, b := range *s.balancers.Load() {
		if addrs := b.pool.Vetoes(); addrs != nil {
			vetoes[b.name] = addrs
		}
	}
	return vetoes
}

// Inherit makes an earlier worker's vetoes hold for backends that are added from now on.
func (s *Set) Inherit(vetoes Vetoes) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.vetoes = vetoes
}

// rediscover is for a source of backends that has news.
func (s *Set) rediscover() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.discover()
}

func configsOf(balancers []*balancer) []config.Balancer {
	configs := make([]config.Balancer, len(balancers))
	for i, b := range balancers {
		configs[i] = b.config
	}
	return configs
}

// Stats returns the counters of each pool, in config order.
func (s *Set) Stats() []api.PoolStats {
	s.mu.Lock()
	defer s.mu.Unlock()
	var all []api.PoolStats
	for _, b := range *s.balancers.Load() {
		stats := b.pool.Stats()
		stats.Name, stats.Mode = b.name, string(b.config.Mode)
		clients := b.limit.Stats()
		if b.config.RouteOf == "" {
			if b.config.Protocol() == config.UDP {
				clients = b.relay.Stats()
			}
			s.addKernelClients(b.name, &clients)
			stats.Clients = &clients
		}
		all = append(all, stats)
	}
	return all
}

func (b *balancer) ejected(member pool.Member, reason string) {
	b.set.options.Event(notice.BackendEjected, b.name, fmt.Sprintf("backend %s is passed over for a while: %s", describe(member), reason))
}

// listenUDP is listen for the balancers of mode udp. The caller holds s.mu.
func (s *Set) listenUDP(balancers []*balancer, sockets map[config.Endpoint]*os.File) error {
	var bindings []udp.Binding
	for _, b := range balancers {
		for _, listen := range b.config.Listen {
			if file := sockets[listen.Endpoint]; file != nil && listen.Protocol == config.UDP {
				bindings = append(bindings, udp.Binding{Endpoint: listen.Endpoint, File: file, Relay: b.relay, Config: b.config})
			}
		}
	}
	if s.udp.Load() == nil && len(bindings) > 0 {
		server, err := udp.Start(s.shortages.Note)
		if err != nil {
			return errors.Join(errors.New("cannot start the UDP relay"), err)
		}
		s.udp.Store(server)
	}
	if server := s.udp.Load(); server != nil {
		return server.Apply(bindings)
	}
	return nil
}
