package worker

import (
	"drover/internal/balancer"
	"drover/internal/kube/lb"
)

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
