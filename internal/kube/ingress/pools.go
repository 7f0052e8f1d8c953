package ingress

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// grantPools adds the rules to the Table. One with no backend stays, so that its
// requests get 503 and do not reach that of a shorter path.
func (p *planner) grantPools(requests []request) {
	type need struct {
		request
		service *corev1.Service
		port    corev1.ServicePort
	}
	var needs []need
	for _, r := range requests {
		service, port, err := p.backendOf(r)
		if err != nil {
			p.complain(r.object, reasonBackend, "%v", err)
			p.next.Rules = append(p.next.Rules, r.Rule)
			continue
		}
		r.Pool = fmt.Sprintf("%s/%s:%d", service.Namespace, service.Name, port.Port)
		needs = append(needs, need{r, service, port})
	}
	for _, n := range incumbentsFirst(needs, func(n need) bool { return has(p.last.Pools, n.Pool) }) {
		switch {
		case has(p.next.Pools, n.Pool):
		case len(p.next.Pools) >= MaxPools:
			p.complain(n.object, reasonLimit, "%s is not used: all Ingresses together have at most %d ports of Services", n.Pool, MaxPools)
			n.Pool = ""
		default:
			put(&p.next.Pools, n.Pool, p.Pods(n.service, n.port))
		}
		p.next.Rules = append(p.next.Rules, n.Rule)
	}
}

func has[V any](m map[string]V, key string) bool {
	_, ok := m[key]
	return ok
}

func (p *planner) backendOf(r request) (service *corev1.Service, port corev1.ServicePort, err error) {
	wanted := r.backend.Service
	if wanted == nil {
		return nil, port, fmt.Errorf("the backend for %s is a resource, and drover serves only Services", r.Match)
	}
	service = p.services[r.Namespace+"/"+wanted.Name]
	if service == nil {
		return nil, port, fmt.Errorf("there is no Service %s in this namespace", wanted.Name)
	}
	if service.Spec.Type == corev1.ServiceTypeExternalName {
		return nil, port, fmt.Errorf("the Service %s has the type ExternalName, and drover sends requests only to endpoints", wanted.Name)
	}
	at := slices.IndexFunc(service.Spec.Ports, func(port corev1.ServicePort) bool {
		named := wanted.Port.Name != "" && port.Name == wanted.Port.Name
		return (named || port.Port == wanted.Port.Number) && port.Protocol == corev1.ProtocolTCP
	})
	if at >= 0 {
		return service, service.Spec.Ports[at], nil
	}
	if wanted.Port.Name != "" {
		return nil, port, fmt.Errorf("the Service %s has no TCP port named %s", wanted.Name, wanted.Port.Name)
	}
	return nil, port, fmt.Errorf("the Service %s has no TCP port %d", wanted.Name, wanted.Port.Number)
}
