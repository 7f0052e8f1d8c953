package workers

import (
	"drover/internal/balancer"
	"drover/internal/kube/lb"
)

// SetKubernetes gives the snapshot by which the config of the next Configure has
// been extended. The worker extends its own copy in the same way.
func (s *Supervisor) SetKubernetes(snapshot lb.Snapshot) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.setup.Kubernetes = snapshot
}

func kubernetesNodes(snapshot lb.Snapshot) map[string][]balancer.Node {
	selected := map[string][]balancer.Node{}
	for selector, hosts := range snapshot.Selected {
		nodes := make([]balancer.Node, len(hosts))
		for i, h := range hosts {
			nodes[i] = balancer.Node{Name: h.Name, Addr: h.Addr}
		}
		selected[selector] = nodes
	}
	return selected
}
