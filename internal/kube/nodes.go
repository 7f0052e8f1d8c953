package kube

import (
	"net/netip"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

const (
	// NodeUser is followed by a Node's name in its kubelet's user name.
	NodeUser = "system:node:"
	// NodeGroup is the group of all kubelets.
	NodeGroup = "system:nodes"
	// ProblemAnnotation is followed by a topic. With it a Node's agent says what is wrong there.
	ProblemAnnotation = "problem.drover/"
)

// NodeName is the name of a machine's Node. Kubernetes allows less in it than a host name may have.
func NodeName(machine string) string {
	return strings.Trim(strings.Map(func(r rune) rune {
		if 'a' <= r && r <= 'z' || '0' <= r && r <= '9' || r == '.' {
			return r
		}
		return '-'
	}, strings.ToLower(machine)), "-.")
}

// NodeIPs lists the internal and external addresses that a Node claims, in its order.
func NodeIPs(node *corev1.Node) (ips []netip.Addr) {
	for _, address := range node.Status.Addresses {
		ip, err := netip.ParseAddr(address.Address)
		if err == nil && (address.Type == corev1.NodeInternalIP || address.Type == corev1.NodeExternalIP) {
			ips = append(ips, ip.Unmap())
		}
	}
	return ips
}
