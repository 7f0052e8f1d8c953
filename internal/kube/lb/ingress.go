package lb

import (
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"drover/internal/config"
	"drover/internal/kube/ingress"
)

// The Ingresses get their address as a Service would. No real one can have a dot in its name.
const ingressNamespace, ingressService = metav1.NamespaceSystem, "drover.ingress"

// IngressName is that of the Ingresses' address, and of their entry among the Services.
const IngressName = ingressNamespace + "/" + ingressService

// IngressView is what the API says for Ingress.
type IngressView struct {
	All, Ours []*networkingv1.Ingress // the latter as ingress.OfClass gives them
	Secrets   []*corev1.Secret
	Keys      ingress.Keys
}

// standIn is the Service that asks for the Ingresses' address.
func standIn(k *config.Kubernetes, ours []*networkingv1.Ingress, last Content) *corev1.Service {
	service := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: ingressNamespace, Name: ingressService, CreationTimestamp: ours[0].CreationTimestamp,
			Annotations: map[string]string{AnnotationVia: string(config.ViaPods)},
		},
		Spec: corev1.ServiceSpec{
			Type: corev1.ServiceTypeLoadBalancer, LoadBalancerClass: &k.Class, Ports: []corev1.ServicePort{{Port: ingress.PlainPort}, {Port: ingress.TLSPort}},
			IPFamilies: []corev1.IPFamily{corev1.IPv4Protocol, corev1.IPv6Protocol},
		},
	}
	if k.Ingress.Address.IsValid() {
		service.Spec.LoadBalancerIP, service.Spec.IPFamilies = k.Ingress.Address.String(), []corev1.IPFamily{familyOf(k.Ingress.Address)}
	}
	if len(last.service(IngressName).IPs) > 0 {
		return service
	}
	for _, object := range ours { // the State may have been lost
		for _, ip := range ingress.ShownIPs(object) {
			if k.Grants(ip) && !ofFamily(shownIPs(service), familyOf(ip)).IsValid() && !last.hasGiven(ip) {
				service.Status.LoadBalancer.Ingress = append(service.Status.LoadBalancer.Ingress, corev1.LoadBalancerIngress{IP: ip.String()})
			}
		}
	}
	return service
}

func (c Content) hasGiven(ip netip.Addr) bool {
	return slices.ContainsFunc(c.Services, func(s Service) bool { return slices.Contains(s.IPs, ip) })
}

// lack says why a Service has no IP, or "".
func (s Service) lack() string {
	if len(s.IPs) > 0 {
		return ""
	}
	return s.Problem.Message
}

// podFinder finds the pods of any Service as for one with `via: pods`.
func podFinder(rules *Rules, all []*discoveryv1.EndpointSlice) func(*corev1.Service, corev1.ServicePort) []Pod {
	slicesOf := slicesByService(all)
	return func(service *corev1.Service, port corev1.ServicePort) []Pod {
		c := &claim{
			object:   &corev1.Service{Spec: corev1.ServiceSpec{Ports: []corev1.ServicePort{port}}},
			families: append(slices.Clip(service.Spec.IPFamilies), corev1.IPv4Protocol),
			Service:  Service{Name: nameOf(service), Options: Options{Via: config.ViaPods}, Ports: make([]Port, 1)},
		}
		c.findBackends(rules, nil, slicesOf[c.Name])
		return c.Ports[0].Pods
	}
}

// IngressStatuses is Statuses for Ingresses.
func IngressStatuses(c Content, view IngressView, held []netip.Addr) []*networkingv1.Ingress {
	at := ingress.Address{IPs: c.service(IngressName).IPs, Held: held}
	for _, r := range c.Released {
		if r.Service == IngressName {
			at.Former = append(at.Former, r.IP)
		}
	}
	return c.Ingress.Statuses(view.All, view.Ours, at)
}

// Opened gives the Snapshot its Ingresses' keys in clear.
func (s Snapshot) Opened(keys ingress.Keys, before Snapshot) Snapshot {
	s.Secrets = s.Ingress.Open(keys, before.Secrets)
	return s
}

// ingressBalancer takes the listeners of those that the stand-in would have as a Service.
func (s Snapshot) ingressBalancer(ports []config.Balancer) []config.Balancer {
	if len(ports) == 0 {
		return nil
	}
	b := s.Ingress.Balancer(s.Secrets)
	for _, port := range ports {
		b.Listen = append(b.Listen, port.Listen...)
	}
	return []config.Balancer{b}
}

// Names lists the DNS names of one of the Served. Those of Services win over an Ingress's.
func (s State) Names(cfg *config.Config, service Service) (hosts []config.DNSHost) {
	if service.Name != IngressName || len(service.IPs) == 0 {
		return service.Hosts(cfg)
	}
	taken := map[string]bool{}
	for _, other := range s.Services {
		for _, host := range other.Hosts(cfg) {
			taken[host.Name] = true
		}
	}
	for _, name := range s.Ingress.HostNames() {
		hosts = append(hosts, cfg.HostNamed(name, service.IPs)...)
	}
	return slices.DeleteFunc(hosts, func(host config.DNSHost) bool { return taken[host.Name] })
}
