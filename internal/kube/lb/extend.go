package lb

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"drover/internal/config"
	"drover/internal/kube/ingress"
)

const (
	checkInterval = 2 * time.Second
	maxWeight     = 256
)

// Snapshot is a State as one node serves it.
type Snapshot struct {
	State
	Own netip.Addr `json:"own,omitzero"` // the node's address
	// Bridged are the Services' IPs that the node would hold on a bridge. Ports
	// cannot be shared there, as Kubernetes turns on br_netfilter.
	Bridged []netip.Addr `json:"bridged,omitempty"`
	// Secrets are for the worker and the next keeper. They never reach a disk.
	Secrets ingress.Opened `json:"secrets,omitempty"`
}

// Route is how a node reaches an IP.
type Route int

// The kinds of route.
const (
	NoRoute Route = iota // or only the default one
	Routed
	Bridged
)

// On narrows the State to one node. Under `via: auto`, pods are used only where the
// node has a route to them: checks must not leave through its default gateway.
func (s State) On(own netip.Addr, route func(netip.Addr) Route) Snapshot {
	var bridged []netip.Addr
	s.Services = slices.Clone(s.Services)
	for i, service := range s.Services {
		ports := slices.Clone(service.Ports)
		for j, p := range ports {
			if service.Via != config.ViaAuto || p.NodePort == 0 {
				continue
			}
			routed := slices.DeleteFunc(slices.Clone(p.Pods), func(pod Pod) bool { return route(pod.Addr()) == NoRoute })
			// A full list may be a part of the pods, while node ports lead to all. But they keep no client on its pod.
			partial := len(routed) < len(p.Pods) || len(routed) == MaxPods && !service.Affinity
			ports[j].Pods, ports[j].Indirect = routed, partial
		}
		s.Services[i].Ports = ports
		for _, ip := range service.IPs {
			if route(ip) == Bridged {
				bridged = append(bridged, ip)
			}
		}
	}
	return Snapshot{State: s, Own: own, Bridged: bridged}
}

// Served lists the Services with the IPs that they have under cfg. The config may
// be newer than the State, and wins over it.
func (s State) Served(cfg *config.Config) (served []Service) {
	if cfg.Kubernetes == nil {
		return nil
	} else if !cfg.Kubernetes.ServesLoadBalancers() {
		return s.unserved()
	}
	room := config.MaxAddresses - len(cfg.Addresses)
	for _, service := range s.Services {
		if service.Name == IngressName && cfg.Kubernetes.Ingress == nil {
			continue
		}
		service.IPs = slices.DeleteFunc(slices.Clone(service.IPs), func(ip netip.Addr) bool {
			return room <= 0 || !cfg.Kubernetes.Grants(ip) || cfg.IsFloating(ip)
		})
		if len(service.IPs) > 0 {
			room--
		}
		served = append(served, service)
	}
	return served
}

// Extend returns cfg with an address, balancers and a DNS name for each Service.
// Their names have a slash, which those of a config cannot have.
func (s Snapshot) Extend(cfg *config.Config) *config.Config {
	served := s.Served(cfg)
	if len(served) == 0 {
		return cfg
	}
	next, rules := *cfg, RulesOf(cfg)
	next.Addresses, next.Balancers = slices.Clone(cfg.Addresses), slices.Clone(cfg.Balancers)
	if cfg.DNS != nil {
		next.DNS = new(*cfg.DNS)
	}
	floating := map[netip.Addr]string{} // the name of each IP's address, which is that of its oldest Service
	for _, service := range served {
		if len(service.IPs) == 0 {
			continue
		}
		address := service.address(cfg.Kubernetes, s.Own)
		address.IPs = slices.DeleteFunc(address.IPs, func(ip netip.Addr) bool { return floating[ip] != "" })
		for _, ip := range address.IPs {
			floating[ip] = address.Name
		}
		if len(address.IPs) > 0 {
			next.Addresses = append(next.Addresses, address)
		}
		var balancers []config.Balancer
		for _, p := range service.Ports {
			if service.Via != config.ViaKubeProxy && service.refusal(rules, p) == "" {
				balancers = append(balancers, service.balancer(p, floating, s.Bridged))
			}
		}
		if service.Name == IngressName {
			balancers = s.ingressBalancer(balancers)
		}
		next.Balancers = append(next.Balancers, balancers...)
		if hosts := s.Names(cfg, service); hosts != nil {
			next.DNS.Hosts = slices.Concat(next.DNS.Hosts, hosts)
		}
	}
	return &next
}

// Hosts lists the Service's DNS names.
func (s Service) Hosts(cfg *config.Config) []config.DNSHost {
	if len(s.IPs) == 0 || s.Name == IngressName {
		return nil
	}
	namespace, name, _ := strings.Cut(s.Name, "/")
	return cfg.DNS.HostsFor(name+"."+namespace, s.IPs)
}

func (s Service) address(k *config.Kubernetes, own netip.Addr) config.Address {
	a := config.Address{Name: s.Name, IPs: slices.SortedFunc(slices.Values(s.IPs), netip.Addr.Compare), Interface: k.Interface, Where: k.Where}
	if s.Via == config.ViaKubeProxy && s.HealthPort != 0 {
		// kube-proxy drops what comes to a node that has none of the pods.
		check := s.healthCheck()
		check.Target, check.Port = netip.AddrPortFrom(cmp.Or(own, netip.MustParseAddr("127.0.0.1")), s.HealthPort).String(), 0
		a.Check, a.Graceful = &check, true
	}
	return a
}

func (s Service) healthCheck() config.Check {
	check := config.DefaultCheck()
	check.Kind, check.Port, check.Path = config.CheckHTTP, s.HealthPort, "/healthz"
	return check
}

func (s Service) balancer(p Port, floating map[netip.Addr]string, bridged []netip.Addr) config.Balancer {
	b := config.DefaultBalancer(p.Protocol)
	b.Name, b.Clients, b.Check.Interval = fmt.Sprintf("%s:%d", s.Name, p.Number), s.Allow, checkInterval
	if p.Protocol == config.UDP {
		b.Name += "-udp"
	} else {
		b.SetSendProxy(s.SendProxy)
	}
	if s.Affinity {
		b.Balance = config.Source
		b.Policy.Affinity = time.Duration(cmp.Or(s.AffinitySeconds, corev1.DefaultClientIPServiceAffinitySeconds)) * time.Second
	}
	b.Policy.Redial = p.Protocol == config.TCP && (len(p.Pods) > 0 || p.Indirect || s.Via == config.ViaNodePorts)
	for _, ip := range s.IPs {
		// A Service must not take a port away from the servers on the machine.
		shared := p.Protocol == config.TCP && !slices.Contains(bridged, ip)
		endpoint := config.Endpoint{Protocol: p.Protocol, Addr: netip.AddrPortFrom(ip, p.Number)}
		b.Listen = append(b.Listen, config.Listen{Endpoint: endpoint, Floating: floating[ip], Shared: shared})
	}
	if p.NodePort != 0 && len(s.Nodes) > 0 {
		for _, node := range s.Nodes {
			b.Backends = append(b.Backends, config.Backend{
				Kind: config.BackendStatic, Name: node.Name, IP: node.Addr, Port: p.NodePort, Weight: min(max(node.Pods, 1), maxWeight),
				Backup: len(p.Pods) > 0 && !p.Indirect,
			})
		}
		// A pool has one check, and pods have no health port.
		if s.HealthPort != 0 && (s.Via == config.ViaNodePorts || s.Nodes[0].Pods == 0 && len(p.Pods) == 0) {
			b.Check = s.healthCheck()
		}
	}
	for _, pod := range p.Pods {
		b.Backends = append(b.Backends, config.Backend{Kind: config.BackendStatic, IP: pod.Addr(), Port: pod.Port(), Weight: 1, Backup: p.Indirect})
	}
	return b
}
