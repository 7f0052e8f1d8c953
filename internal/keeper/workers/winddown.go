package workers

import (
	"context"
	"net/netip"
	"time"

	"drover/internal/config"
	"drover/internal/wakeup"
	"drover/internal/worker/protocol"
)

// windDownPoll is how often a node that is stopping counts its connections.
const windDownPoll = 100 * time.Millisecond

// WindDown is for a node that is stopping, and has given up its floating addresses. It
// returns when the other listeners have no connection left, or ctx ends. Run must go on
// meanwhile, since those connections need their checks.
func (s *Supervisor) WindDown(ctx context.Context, cfg *config.Config) {
	var floating []netip.Addr
	for _, a := range cfg.Addresses {
		floating = append(floating, a.IPs...)
	}
	if len(floating) > 0 {
		s.Cut(floating) // nothing reaches them any more
	}
	if !s.hasClients(ctx, cfg) {
		return
	}
	s.opts.Log.Info("waiting up to drain_timeout for connections to end; a second signal ends the wait")
	s.work.Lock()
	s.mu.Lock()
	s.setup.WindDown, s.synced = true, false
	s.mu.Unlock()
	s.work.Unlock()
	wakeup.Raise(s.wake)
	for wakeup.Sleep(ctx, windDownPoll) {
		if !s.hasClients(ctx, cfg) {
			return
		}
	}
}

// hasClients reports whether a worker that answers has clients that are worth waiting for.
// Kubernetes' own programs never hang up, and connect again by themselves.
func (s *Supervisor) hasClients(ctx context.Context, cfg *config.Config) bool {
	clients, _ := Ask(ctx, s, protocol.DNSClients)
	balancers, _ := s.Status(ctx)
	for _, b := range balancers {
		if cfg.KubeCluster() == nil || b.Name != config.BalancerKubeAPI {
			clients += b.Connections
		}
	}
	return clients > 0
}

// closesEarly reports whether a listener refuses new clients during WindDown, so that
// they go to another node. Those on loopback have no other, and a UDP socket carries its
// sessions. DNS connections end within seconds by themselves.
func closesEarly(cfg *config.Config, l config.Listen) bool {
	return l.Protocol == config.TCP && !l.Addr.Addr().IsLoopback() && !cfg.DNS.Serves(l.Endpoint)
}
