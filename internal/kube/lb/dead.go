package lb

import (
	"maps"
	"net/netip"
	"slices"
)

// hosted finds, for each of drover's nodes that is one of Kubernetes' too, the backends' IPs that end with it.
func hosted(view View, backends map[netip.Addr]bool) (byMember map[netip.Addr][]netip.Addr) {
	podsOn := map[string][]netip.Addr{}
	for _, slice := range view.Slices {
		for _, e := range slice.Endpoints {
			if len(e.Addresses) == 0 || e.NodeName == nil {
				continue
			}
			if ip, err := netip.ParseAddr(e.Addresses[0]); err == nil && backends[ip.Unmap()] {
				podsOn[*e.NodeName] = append(podsOn[*e.NodeName], ip.Unmap())
			}
		}
	}
	for _, node := range view.Nodes {
		own := nodeIPs(node)
		member := slices.IndexFunc(view.Members, func(ip netip.Addr) bool { return slices.Contains(own, ip) })
		ips := slices.DeleteFunc(append(own, podsOn[node.Name]...), func(ip netip.Addr) bool { return !backends[ip] })
		if member < 0 || len(ips) == 0 {
			continue
		}
		if byMember == nil {
			byMember = map[netip.Addr][]netip.Addr{}
		}
		slices.SortFunc(ips, netip.Addr.Compare)
		byMember[view.Members[member]] = slices.Compact(ips)
	}
	return byMember
}

// backendIPs is the set of all that traffic is sent to.
func (c Content) backendIPs() map[netip.Addr]bool {
	ips := map[netip.Addr]bool{}
	for _, s := range c.Services {
		for _, node := range s.Nodes {
			ips[node.Addr] = true
		}
		for _, p := range s.Ports {
			for _, pod := range p.Pods {
				ips[pod.Addr()] = true
			}
		}
	}
	for _, pods := range c.Ingress.Pools {
		for _, pod := range pods {
			ips[pod.Addr()] = true
		}
	}
	return ips
}

// Without takes out the backends on those of drover's nodes whose machines are dead. It
// needs neither the API nor the store, which may have died with them.
func (s State) Without(dead []netip.Addr) State {
	var lost []netip.Addr
	for _, member := range dead {
		lost = append(lost, s.Hosted[member]...)
	}
	if len(lost) == 0 {
		return s
	}
	s.Services = slices.Clone(s.Services)
	for i := range s.Services {
		service := &s.Services[i]
		service.Nodes = surviving(service.Nodes, lost, func(h Host) netip.Addr { return h.Addr })
		service.Ports = slices.Clone(service.Ports)
		for j, p := range service.Ports {
			service.Ports[j].Pods = surviving(p.Pods, lost, Pod.Addr)
		}
	}
	s.Ingress.Pools = maps.Clone(s.Ingress.Pools)
	for name, pods := range s.Ingress.Pools {
		s.Ingress.Pools[name] = surviving(pods, lost, Pod.Addr)
	}
	return s
}

// surviving keeps all backends if it would keep none, as nothing is lost by trying them.
func surviving[T any](backends []T, lost []netip.Addr, addr func(T) netip.Addr) []T {
	left := slices.DeleteFunc(slices.Clone(backends), func(b T) bool { return slices.Contains(lost, addr(b)) })
	if len(left) == 0 {
		return backends
	}
	return left
}
