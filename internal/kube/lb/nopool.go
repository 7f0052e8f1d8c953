package lb

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
)

// unserved lists, for a config with no pool, the Services that nobody else has served either.
func unserved(rules *Rules, view View, last Content) (waiting []Service) {
	for _, object := range view.Services {
		name := nameOf(object)
		ours := object.Spec.Type == corev1.ServiceTypeLoadBalancer && matchesClass(rules.Kubernetes, classOf(object))
		overdue := object.CreationTimestamp.Time.Before(view.Overdue) || last.service(name).Problem.Reason == ReasonNoPool
		if ours && overdue && len(object.Status.LoadBalancer.Ingress) == 0 && len(waiting) < maxWaiting {
			s := Service{Name: name, Class: classOf(object), Options: Options{Via: rules.Kubernetes.Via}}
			s.complain(ReasonNoPool, "drover has no addresses to give; add `pool: [FIRST-LAST]` under `kubernetes` in its config, and apply that")
			waiting = append(waiting, s)
		}
	}
	return waiting
}

// unserved lists the Services that wait for a pool.
func (c Content) unserved() []Service {
	return slices.DeleteFunc(slices.Clone(c.Services), func(s Service) bool { return s.Problem.Reason != ReasonNoPool })
}

// reasonOf is that in the Service's condition, or "".
func reasonOf(object *corev1.Service) string {
	if condition := meta.FindStatusCondition(object.Status.Conditions, ConditionServed); condition != nil {
		return condition.Reason
	}
	return ""
}
