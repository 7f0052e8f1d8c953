package worker

import (
	"slices"
	"sync"

	"drover/internal/api"
	"drover/internal/balancer"
	"drover/internal/config"
	"drover/internal/dns"
	"drover/internal/kube/lb"
)

func (w *worker) setNodes(nodes []balancer.Node) {
	var named []dns.Node
	for _, n := range nodes {
		named = append(named, dns.Node{Name: n.Name, Addr: n.Addr, Down: n.Down})
	}
	w.set.SetNodes(nodes)
	w.dns.SetNodes(named)
}

func kubernetesNodes(snapshot lb.Snapshot) map[string][]balancer.Node {
	selected := map[string][]balancer.Node{}
	for selector, hosts := range snapshot.Selected {
		selected[selector] = []balancer.Node{}
		for _, h := range hosts {
			selected[selector] = append(selected[selector], balancer.Node{Name: h.Name, Addr: h.Addr})
		}
	}
	return selected
}

// replicas are the two halves of the services' names in DNS.
type replicas struct {
	mu        sync.Mutex
	services  []config.Service
	locations []api.Location
}

func (w *worker) setServices(services []config.Service) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.services = services
	w.dns.SetServices(dnsServices(w.services, w.locations))
}

func (w *worker) setReplicas(locations []api.Location) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if locations != nil {
		w.locations = locations
		w.set.SetReplicas(locations)
		w.dns.SetServices(dnsServices(w.services, locations))
	}
}

// dnsServices puts the later of two copies of a replica first, as it is the newer. DNS cannot
// give a canary its share, so that has only its own name while any other replica is ready.
func dnsServices(services []config.Service, replicas []api.Location) (named []dns.Service) {
	for _, s := range services {
		service := dns.Service{Name: s.Name}
		served := slices.ContainsFunc(replicas, func(at api.Location) bool { return at.Service == s.Name && at.Ready && at.Canary == 0 })
		for _, at := range slices.Backward(replicas) {
			if at.Service != s.Name || !at.Addr.IsValid() {
				continue
			}
			r := dns.Replica{Index: at.Index, Addr: at.Addr}
			for _, port := range s.Ports {
				if number := at.Ports[port.Name]; number != 0 {
					r.Ports = append(r.Ports, dns.Port{Name: port.Name, Number: number})
				}
			}
			if at.Ready && (at.Canary == 0 || !served) {
				service.Ready = append(service.Ready, r)
			} else {
				service.Others = append(service.Others, r)
			}
		}
		named = append(named, service)
	}
	return named
}
