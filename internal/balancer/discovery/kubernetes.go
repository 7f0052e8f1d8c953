package discovery

import (
	"cmp"

	"drover/internal/config"
	"drover/internal/notice"
)

func (s *search) addKubernetesNodes(entry config.Backend) {
	nodes, known := s.KubernetesNodes[entry.NodeSelector]
	selector := cmp.Or(entry.NodeSelector, "all")
	if !known {
		s.warn(notice.BackendUnresolved, "kubernetes_nodes %q has no hosts until the Kubernetes API has been read", selector)
	} else if len(nodes) == 0 {
		s.warn(notice.BackendUnresolved, "kubernetes_nodes %q picks no node that has an address", selector)
	}
	for _, node := range nodes {
		s.add(entry, node.Name, node.Addr)
	}
}
