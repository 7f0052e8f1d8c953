package lb

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"drover/internal/config"
	"drover/internal/kube/ingress"
)

// The annotations of a Service.
const (
	AnnotationAddress   = "drover/address"
	AnnotationVia       = "drover/via"
	AnnotationSendProxy = "drover/send-proxy"
)

// addressAnnotations let a Service keep the address that it asked of another balancer.
var addressAnnotations = []string{
	AnnotationAddress, "metallb.io/loadBalancerIPs", "metallb.universe.tf/loadBalancerIPs", "kube-vip.io/loadbalancerIPs",
}

// These bound the Services with no address that the State lists, and the ports of each.
const maxWaiting, maxWaitingPorts = 256, 8

// View is what the API says. Its lists are ordered by name.
type View struct {
	Services []*corev1.Service
	Slices   []*discoveryv1.EndpointSlice
	Nodes    []*corev1.Node
	Ingress  IngressView
	Members  []netip.Addr // the addresses of drover's own nodes
	// Overdue is the time before which a Service must have been made, to be told that there is no pool.
	Overdue time.Time
}

// Plan returns what is to follow last. Given its own result, it changes nothing.
func Plan(rules *Rules, view View, last Content) Content {
	services := view.Services
	if len(view.Ingress.Ours) > 0 {
		view.Services = append(slices.Clip(services), standIn(rules.Kubernetes, view.Ingress.Ours, last))
	}
	next := planServices(rules, view, last)
	if len(view.Ingress.Ours) > 0 {
		next.Ingress = ingress.Plan(ingress.View{
			Ingresses: view.Ingress.Ours, Services: services, Secrets: view.Ingress.Secrets, Keys: view.Ingress.Keys,
			Pods: podFinder(rules, view.Slices), NoAddress: next.service(IngressName).lack(),
		}, last.Ingress)
	}
	next.Hosted = hosted(view, next.backendIPs())
	return next
}

func planServices(rules *Rules, view View, last Content) Content {
	next := Content{Selected: selectNodes(rules, view.Nodes)}
	if !rules.Kubernetes.ServesLoadBalancers() {
		next.Services = unserved(rules, view, last)
		return next
	}
	slicesOf := slicesByService(view.Slices)
	var claims []*claim
	for _, object := range view.Services {
		if serves(rules.Kubernetes, object) {
			claims = append(claims, read(rules, object, last.service(nameOf(object))))
		}
	}
	slices.SortStableFunc(claims, func(a, b *claim) int {
		return a.object.CreationTimestamp.Compare(b.object.CreationTimestamp.Time)
	})
	next.Released = allocate(rules, view, last, claims)
	settlePorts(claims, last)
	waiting := 0
	for _, c := range claims {
		if len(c.IPs) == 0 {
			waiting++
		}
		switch {
		case len(c.IPs) > 0:
			c.findBackends(rules, view.Nodes, slicesOf[c.Name])
			c.vetPorts(rules)
		case waiting > maxWaiting:
			continue
		default:
			c.Ports, c.Allow = c.Ports[:min(len(c.Ports), maxWaitingPorts)], nil
		}
		next.Services = append(next.Services, c.Service)
	}
	return next
}

func slicesByService(all []*discoveryv1.EndpointSlice) map[string][]*discoveryv1.EndpointSlice {
	slicesOf := map[string][]*discoveryv1.EndpointSlice{}
	for _, slice := range all {
		owner := slice.Namespace + "/" + slice.Labels[discoveryv1.LabelServiceName]
		slicesOf[owner] = append(slicesOf[owner], slice)
	}
	return slicesOf
}

func nameOf(s *corev1.Service) string { return s.Namespace + "/" + s.Name }

func serves(k *config.Kubernetes, s *corev1.Service) bool {
	return s.Spec.Type == corev1.ServiceTypeLoadBalancer && servesClass(k, classOf(s))
}

func classOf(s *corev1.Service) string { return *cmp.Or(s.Spec.LoadBalancerClass, new("")) }

func servesClass(k *config.Kubernetes, class string) bool {
	return k.ServesLoadBalancers() && matchesClass(k, class)
}

func matchesClass(k *config.Kubernetes, class string) bool {
	return class == k.Class || class == "" && k.Classless
}

// claim is a Service on its way to an address.
type claim struct {
	Service
	object   *corev1.Service
	families []corev1.IPFamily
	had      []netip.Addr // by the last State
	shown    []netip.Addr // by the Service's status
	asked    []netip.Addr
	// unclear means that a setting cannot be read. The Service then keeps what it
	// has, and gets nothing new.
	unclear bool
	// regrouped means that it has just changed whom it shares with, and so is the one to give way.
	regrouped bool
}

func read(rules *Rules, object *corev1.Service, last Service) *claim {
	spec := object.Spec
	c := &claim{object: object, families: spec.IPFamilies, had: last.IPs, shown: shownIPs(object), Service: Service{
		Name: nameOf(object), Class: classOf(object), Local: spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal,
		HealthPort: uint16(spec.HealthCheckNodePort), Affinity: spec.SessionAffinity == corev1.ServiceAffinityClientIP,
	}}
	c.shown = slices.DeleteFunc(c.shown, func(ip netip.Addr) bool { return slices.Contains(last.Outdated, ip) })
	if len(c.families) == 0 {
		c.families = []corev1.IPFamily{corev1.IPv4Protocol}
	}
	for _, p := range spec.Ports {
		protocol := config.Protocol(strings.ToLower(string(cmp.Or(p.Protocol, corev1.ProtocolTCP))))
		c.Ports = append(c.Ports, Port{Protocol: protocol, Number: uint16(p.Port), NodePort: uint16(p.NodePort)})
	}
	var err error
	if c.Options, err = readOptions(object, rules.Kubernetes.Via); err != nil {
		// Without the last options it is not served: they may be what keeps strangers out.
		c.Options, c.unclear = last.Options, true
		if len(last.IPs) == 0 {
			c.Options, c.shown = Options{Via: rules.Kubernetes.Via}, nil
		}
		c.complain(ReasonInvalid, "%v", err)
	}
	if affinity := spec.SessionAffinityConfig; c.Affinity && affinity != nil && affinity.ClientIP != nil {
		c.AffinitySeconds = *cmp.Or(affinity.ClientIP.TimeoutSeconds, new(int32))
	}
	c.Group = c.group()
	c.regrouped = c.Group != last.Group
	if c.asked, err = readRequest(object, c.families); err != nil {
		c.unclear = true
		c.complain(ReasonInvalid, "%v", err)
	}
	return c
}

func shownIPs(object *corev1.Service) (ips []netip.Addr) {
	for _, ingress := range object.Status.LoadBalancer.Ingress {
		if ip, err := netip.ParseAddr(ingress.IP); err == nil {
			ips = append(ips, ip)
		}
	}
	return ips
}

func readOptions(object *corev1.Service, via config.Via) (Options, error) {
	word := func(key string) string { return strings.ToLower(strings.TrimSpace(object.Annotations[key])) }
	o := Options{Via: cmp.Or(config.Via(word(AnnotationVia)), via), SendProxy: config.ProxyVersion(word(AnnotationSendProxy))}
	switch {
	case !slices.Contains([]config.Via{config.ViaAuto, config.ViaNodePorts, config.ViaPods, config.ViaKubeProxy}, o.Via):
		return o, fmt.Errorf("%s is %.40q; expected auto, node-ports, pods or kube-proxy", AnnotationVia, o.Via)
	case !slices.Contains([]config.ProxyVersion{"", config.ProxyV1, config.ProxyV2}, o.SendProxy):
		return o, fmt.Errorf("%s is %.40q; expected v1 or v2", AnnotationSendProxy, o.SendProxy)
	case o.SendProxy != "" && o.Via == config.ViaKubeProxy:
		return o, fmt.Errorf("%s cannot work via kube-proxy, where drover does not see the connections", AnnotationSendProxy)
	}
	ranges := object.Spec.LoadBalancerSourceRanges
	if len(ranges) == 0 {
		ranges = splitList(object.Annotations[corev1.AnnotationLoadBalancerSourceRangesKey])
	}
	if len(ranges) > maxSourceRanges {
		return o, fmt.Errorf("it has %d source ranges, and the limit is %d", len(ranges), maxSourceRanges)
	}
	for _, text := range ranges {
		subnet, err := netip.ParsePrefix(strings.TrimSpace(text))
		if err != nil {
			return o, fmt.Errorf("the source range %.50q is not a subnet such as 192.0.2.0/24", text)
		}
		o.Allow = append(o.Allow, subnet.Masked())
	}
	return o, nil
}

const maxSourceRanges = 256

func splitList(text string) []string { return strings.Fields(strings.ReplaceAll(text, ",", " ")) }

// readRequest returns the IPs that a Service asks for: at most one of each family.
func readRequest(object *corev1.Service, families []corev1.IPFamily) (asked []netip.Addr, err error) {
	key, text := firstAnnotation(object, addressAnnotations)
	if text == "" {
		key, text = "spec.loadBalancerIP", object.Spec.LoadBalancerIP
	}
	for _, word := range splitList(text) {
		ip, err := netip.ParseAddr(word)
		switch ip = ip.Unmap(); {
		case err != nil || ip.Zone() != "":
			return nil, fmt.Errorf("%s has %.50q, which is not an IP address", key, word)
		case !slices.Contains(families, familyOf(ip)):
			return nil, fmt.Errorf("%s has %s, but the Service's ipFamilies lack %s", key, ip, familyOf(ip))
		case ofFamily(asked, familyOf(ip)).IsValid():
			return nil, fmt.Errorf("%s has more than one %s address", key, familyOf(ip))
		}
		asked = append(asked, ip)
	}
	return asked, nil
}

func familyOf(ip netip.Addr) corev1.IPFamily {
	if ip.Is4() {
		return corev1.IPv4Protocol
	}
	return corev1.IPv6Protocol
}

// ofFamily returns the first such IP, or the zero one.
func ofFamily(ips []netip.Addr, family corev1.IPFamily) netip.Addr {
	for _, ip := range ips {
		if familyOf(ip) == family {
			return ip
		}
	}
	return netip.Addr{}
}

func (c *claim) vetPorts(rules *Rules) {
	for _, p := range c.Ports {
		if why := c.refusal(rules, p); why != "" {
			c.complain(ReasonPortRefused, "port %s is not served: %s", p, why)
		}
	}
}

// refusal says why drover cannot listen on a Service's port, or "".
func (s Service) refusal(rules *Rules, p Port) string {
	inTheWay := func(l config.Listen) bool {
		return l.Protocol == p.Protocol && l.Addr.Port() == p.Number &&
			slices.ContainsFunc(s.IPs, func(ip netip.Addr) bool { return l.Addr.Addr() == ip || p.Protocol == config.UDP && l.Covers(ip) })
	}
	switch first := uint16(rules.Ports); {
	case p.TakenBy != "":
		return "the Service " + p.TakenBy + " has it on the same IP"
	case s.Via == config.ViaKubeProxy:
	case p.Protocol != config.TCP && p.Protocol != config.UDP:
		return "its protocol works only via kube-proxy"
	case p.Number >= first && p.Number-first < config.PortCount:
		return "it is one of drover's own"
	case slices.ContainsFunc(rules.Listens, inTheWay):
		return "drover's config has a listener there"
	case s.Via == config.ViaNodePorts && p.NodePort == 0:
		return "it has no node port, and `via` is node-ports"
	}
	return ""
}
