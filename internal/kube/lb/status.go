package lb

import (
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"drover/internal/config"
)

// ConditionServed is the type of the condition that drover keeps on its Services.
const ConditionServed = "drover/Served"

// Statuses returns copies of the Services whose status is not as it should be,
// with the right one. An IP is first shown once it is among those held, so that
// whoever waits for it can use it at once.
func Statuses(c Content, services []*corev1.Service, held []netip.Addr, now time.Time) (due []*corev1.Service) {
	for _, object := range services {
		if object.Spec.Type != corev1.ServiceTypeLoadBalancer && len(object.Status.Conditions) == 0 {
			continue
		}
		next, changed := object.DeepCopy(), false
		if s := c.service(nameOf(object)); s.Name != "" {
			changed = s.writeStatus(next, held, now)
		} else {
			changed = c.clearStatus(next)
		}
		if changed {
			due = append(due, next)
		}
	}
	return due
}

func (s Service) writeStatus(object *corev1.Service, held []netip.Addr, now time.Time) (changed bool) {
	if s.Problem.Reason == ReasonNoPool && reasonOf(object) != "" {
		return false // it has been told, or another drover cluster, which has a pool, knows better
	}
	// In the mode VIP, kube-proxy takes the traffic before drover's listeners get it.
	mode := corev1.LoadBalancerIPModeProxy
	if s.Via == config.ViaKubeProxy {
		mode = corev1.LoadBalancerIPModeVIP
	}
	var ingress []corev1.LoadBalancerIngress
	for _, ip := range s.IPs {
		if slices.Contains(held, ip) || slices.Contains(shownIPs(object), ip) {
			ingress = append(ingress, corev1.LoadBalancerIngress{IP: ip.String(), IPMode: &mode})
		}
	}
	if len(ingress) < len(s.IPs) {
		s.complain(ReasonNoHolder, "no node holds %s yet; `drover status` says why", listIPs(s.IPs))
	}
	condition := metav1.Condition{
		Type: ConditionServed, Status: metav1.ConditionFalse, Reason: s.Problem.Reason, Message: s.Problem.Message, LastTransitionTime: metav1.NewTime(now),
	}
	if s.Problem.Reason == "" {
		condition.Status, condition.Reason, condition.Message = metav1.ConditionTrue, ReasonServed, "drover serves it on "+listIPs(s.IPs)
	}
	same := slices.EqualFunc(object.Status.LoadBalancer.Ingress, ingress, func(is, want corev1.LoadBalancerIngress) bool {
		return is.IP == want.IP && (is.IPMode == nil || *is.IPMode == mode) // an API server before 1.30 drops the mode
	})
	object.Status.LoadBalancer.Ingress = ingress
	return meta.SetStatusCondition(&object.Status.Conditions, condition) || !same
}

// clearStatus takes back what this cluster wrote on a Service that it no longer
// serves. It leaves alone what another drover cluster has written.
func (c Content) clearStatus(object *corev1.Service) (changed bool) {
	ours := func(ingress corev1.LoadBalancerIngress) bool {
		ip, _ := netip.ParseAddr(ingress.IP)
		return slices.Contains(c.Released, Release{nameOf(object), ip})
	}
	status := &object.Status
	servedByAnother := reasonOf(object) == ReasonNoPool && len(status.LoadBalancer.Ingress) > 0
	if object.Spec.Type == corev1.ServiceTypeLoadBalancer && !servedByAnother && !slices.ContainsFunc(status.LoadBalancer.Ingress, ours) {
		return false
	}
	status.LoadBalancer.Ingress = slices.DeleteFunc(status.LoadBalancer.Ingress, ours)
	return meta.RemoveStatusCondition(&status.Conditions, ConditionServed)
}

// AwaitsHolder reports whether some Service has an IP that is not among those held.
func (c Content) AwaitsHolder(held []netip.Addr) bool {
	return slices.ContainsFunc(c.Services, func(s Service) bool { return len(s.IPs) > 0 && !slices.Contains(held, s.IPs[0]) })
}
