package balancer

import (
	"drover/internal/balancer/accept"
	"drover/internal/balancer/loop"
	"drover/internal/config"
)

// SetKubernetesNodes feeds the backends of kind kubernetes, by their selectors,
// from the next Apply on.
func (s *Set) SetKubernetesNodes(nodes map[string][]Node) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sources.KubernetesNodes = nodes
}

// onlyFrom resets the clients that come from elsewhere.
type onlyFrom struct {
	clients config.Subnets
	next    accept.Service
}

// admit returns a service for the balancer's Clients alone.
func (b *balancer) admit(service accept.Service) accept.Service {
	if b.config.Clients == nil {
		return service
	}
	return onlyFrom{b.config.Clients, service}
}

func (o onlyFrom) Serve(client accept.Client) {
	if o.clients.Contains(client.Peer.Addr().WithZone("")) {
		o.next.Serve(client)
		return
	}
	loop.Abort(client.FD)
	client.Done()
}
