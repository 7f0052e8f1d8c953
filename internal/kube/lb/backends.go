package lb

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/labels"

	"drover/internal/config"
	"drover/internal/kube"
)

// Every drover node checks every backend, so a large cluster is used in part.
const (
	MaxNodes = 32 // of a Service
	MaxPods  = 64 // of a port
)

// nodeIPs lists a node's internal addresses, and then its external ones.
func nodeIPs(node *corev1.Node) (ips []netip.Addr) {
	for _, kind := range []corev1.NodeAddressType{corev1.NodeInternalIP, corev1.NodeExternalIP} {
		for _, address := range node.Status.Addresses {
			if ip, err := netip.ParseAddr(address.Address); err == nil && address.Type == kind {
				ips = append(ips, ip.Unmap())
			}
		}
	}
	return ips
}

// reachable keeps a backend from being this machine's loopback, a cloud's
// metadata service or drover's own listener.
func reachable(rules *Rules, ip netip.Addr) bool {
	return ip.IsGlobalUnicast() && ip.Zone() == "" && !rules.isFloating(ip) && !rules.Kubernetes.Grants(ip)
}

func ownIPs(rules *Rules, node *corev1.Node) []netip.Addr {
	return slices.DeleteFunc(nodeIPs(node), func(ip netip.Addr) bool { return !reachable(rules, ip) })
}

// selectNodes keeps the nodes that are not Ready, for the checks to judge.
func selectNodes(rules *Rules, nodes []*corev1.Node) (selected map[string][]Host) {
	for _, text := range rules.NodeSelectors {
		selector, err := labels.Parse(text)
		if err != nil {
			continue // config has written it
		}
		var hosts []Host
		for _, node := range nodes {
			if ips := ownIPs(rules, node); len(ips) > 0 && selector.Matches(labels.Set(node.Labels)) {
				hosts = append(hosts, Host{Name: node.Name, Addr: ips[0]})
			}
		}
		if selected == nil {
			selected = map[string][]Host{}
		}
		selected[text] = hosts
	}
	return selected
}

// findBackends takes those of the Service's primary family. The proxy brings the
// other family's clients to them too.
func (c *claim) findBackends(rules *Rules, nodes []*corev1.Node, all []*discoveryv1.EndpointSlice) {
	if c.Via == config.ViaKubeProxy {
		return
	}
	podsOn := map[string]int{}
	seen := map[netip.Addr]bool{} // for a moment, an endpoint may be in two slices
	for _, e := range endpoints(all, c.families[0]) {
		if !seen[e.ip] && e.node != "" {
			podsOn[e.node]++
		}
		seen[e.ip] = true
		if c.Via == config.ViaNodePorts || !reachable(rules, e.ip) {
			continue
		}
		for i, spec := range c.object.Spec.Ports {
			named := func(p discoveryv1.EndpointPort) bool { return p.Port != nil && *cmp.Or(p.Name, new("")) == spec.Name }
			if at := slices.IndexFunc(e.ports, named); at >= 0 {
				c.Ports[i].Pods = append(c.Ports[i].Pods, netip.AddrPortFrom(e.ip, uint16(*e.ports[at].Port)))
			}
		}
	}
	for i, p := range c.Ports {
		slices.SortFunc(p.Pods, netip.AddrPort.Compare)
		c.Ports[i].Pods = subset(c.Name, slices.Compact(p.Pods), MaxPods, func(p Pod) (string, bool) { return p.String(), true })
	}
	if c.Via != config.ViaPods && slices.ContainsFunc(c.Ports, func(p Port) bool { return p.NodePort != 0 }) {
		c.findNodes(rules, nodes, podsOn)
	}
}

type endpoint struct {
	ip    netip.Addr
	node  string
	ports []discoveryv1.EndpointPort
}

// endpoints lists the ready ones or, as kube-proxy does when there are none,
// those that still serve while they terminate.
func endpoints(all []*discoveryv1.EndpointSlice, family corev1.IPFamily) []endpoint {
	is := func(condition *bool, unknown bool) bool { return *cmp.Or(condition, &unknown) }
	var ready, leaving []endpoint
	for _, slice := range all {
		for _, e := range slice.Endpoints {
			if string(slice.AddressType) != string(family) || len(e.Addresses) == 0 {
				continue
			}
			ip, err := netip.ParseAddr(e.Addresses[0])
			switch found := (endpoint{ip.Unmap(), *cmp.Or(e.NodeName, new("")), slice.Ports}); {
			case err != nil:
			case is(e.Conditions.Ready, true):
				ready = append(ready, found)
			case is(e.Conditions.Serving, true) && is(e.Conditions.Terminating, false):
				leaving = append(leaving, found)
			}
		}
	}
	if len(ready) == 0 {
		return leaving
	}
	return ready
}

// findNodes takes, for the policy Local, the nodes that have pods. With none
// known it takes all, and their health ports tell.
func (c *claim) findNodes(rules *Rules, nodes []*corev1.Node, podsOn map[string]int) {
	var included, excluded []Host
	ready := map[string]bool{}
	for _, node := range nodes {
		host := Host{Name: node.Name, Addr: ofFamily(ownIPs(rules, node), c.families[0])}
		if c.Local {
			host.Pods = podsOn[node.Name]
		}
		switch _, barred := node.Labels[corev1.LabelNodeExcludeBalancers]; {
		case !host.Addr.IsValid(), c.Local && len(podsOn) > 0 && host.Pods == 0:
		case barred, kube.Drained(node), kube.MachineDown(node): // whose kube-proxy may have stopped
			excluded = append(excluded, host)
		default:
			included = append(included, host)
		}
		ready[node.Name] = slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
			return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
		})
	}
	// kubeadm excludes its control plane, which in a small cluster is every node.
	if len(included) == 0 {
		included = excluded
	}
	c.Nodes = subset(c.Name, included, MaxNodes, func(h Host) (string, bool) { return h.Name, ready[h.Name] })
}

// subset keeps at most limit items, in their order, and the good ones first. It
// chooses by rendezvous hashing, so a change of one item displaces one other.
func subset[T any](seed string, items []T, limit int, describe func(T) (name string, good bool)) []T {
	if len(items) <= limit {
		return items
	}
	ranks, order := make([][sha256.Size]byte, len(items)), make([]int, len(items))
	for i, item := range items {
		name, good := describe(item)
		ranks[i], order[i] = sha256.Sum256([]byte(seed+" "+name)), i
		ranks[i][0] = 0
		if !good {
			ranks[i][0] = 1
		}
	}
	slices.SortFunc(order, func(a, b int) int { return bytes.Compare(ranks[a][:], ranks[b][:]) })
	var kept []T
	for _, i := range slices.Sorted(slices.Values(order[:limit])) {
		kept = append(kept, items[i])
	}
	return kept
}
