package ingress

import (
	"net/netip"
	"slices"

	networkingv1 "k8s.io/api/networking/v1"
)

// Address is where the Table is served.
type Address struct {
	IPs    []netip.Addr
	Held   []netip.Addr // the floating IPs that have a holder
	Former []netip.Addr
}

// Statuses returns copies of the Ingresses whose status is not as it should be, with the right
// one. An IP is first shown once it is held, so that whoever waits for it can use it at once.
// Of an Ingress that is not among ours, only drover's IPs are taken back.
func (t Table) Statuses(all, ours []*networkingv1.Ingress, at Address) (due []*networkingv1.Ingress) {
	served := map[[2]string]bool{}
	for _, rule := range t.Rules {
		// A spare default is all that is left of an Ingress whose hosts are another's.
		if rule.Kind != Spare {
			served[[2]string{rule.Namespace, rule.Ingress}] = true
		}
	}
	isOurs := byName(ours)
	for _, object := range all {
		shown := ShownIPs(object)
		var want []networkingv1.IngressLoadBalancerIngress
		switch {
		case served[[2]string{object.Namespace, object.Name}]:
			for _, ip := range at.IPs {
				if slices.Contains(at.Held, ip) || slices.Contains(shown, ip) {
					want = append(want, networkingv1.IngressLoadBalancerIngress{IP: ip.String()})
				}
			}
		case !has(isOurs, object.Namespace+"/"+object.Name):
			want = slices.DeleteFunc(slices.Clone(object.Status.LoadBalancer.Ingress), func(entry networkingv1.IngressLoadBalancerIngress) bool {
				ip, _ := netip.ParseAddr(entry.IP)
				return slices.Contains(at.IPs, ip) || slices.Contains(at.Former, ip)
			})
		}
		same := func(a, b networkingv1.IngressLoadBalancerIngress) bool {
			return a.IP == b.IP && a.Hostname == b.Hostname
		}
		if !slices.EqualFunc(object.Status.LoadBalancer.Ingress, want, same) {
			next := object.DeepCopy()
			next.Status.LoadBalancer.Ingress = want
			due = append(due, next)
		}
	}
	return due
}

// ShownIPs lists those in an Ingress's status.
func ShownIPs(object *networkingv1.Ingress) (ips []netip.Addr) {
	for _, entry := range object.Status.LoadBalancer.Ingress {
		if ip, err := netip.ParseAddr(entry.IP); err == nil {
			ips = append(ips, ip)
		}
	}
	return ips
}
