package spread

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	resources "k8s.io/component-helpers/resource"
	scheduling "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"drover/internal/kube"
)

// A rule says why a node would not get a pod's replacement, or nothing. Reasons
// hold no figures that change by the minute, as each new one becomes an event.
type rule func(*corev1.Node) string

// fit foresees kube-scheduler's verdict on the replacement of a pod, which it
// takes to be like the pod. In doubt it refuses.
func (c *cluster) fit(w *workload, pod *corev1.Pod) rule {
	rules := []rule{open, c.labelled(w, pod), tolerated(pod), c.selected(pod), c.portsFree(pod), c.roomy(pod)}
	rules = slices.Concat(rules, c.affinityRules(pod), c.skewRules(pod))
	return func(node *corev1.Node) string {
		for _, rule := range rules {
			if reason := rule(node); reason != "" {
				return reason
			}
		}
		return ""
	}
}

// pinned says why a workload's pods must not be evicted, whatever node is free.
func pinned(w *workload) string {
	if w.template.Spec.NodeName != "" {
		return "its template names a node"
	}
	for _, pod := range w.pods {
		switch scheduler := pod.Spec.SchedulerName; {
		case pod.Annotations[kube.SafeToEvict] == "false":
			return pod.Name + " is marked as not safe to evict"
		case scheduler != "" && scheduler != corev1.DefaultSchedulerName:
			return "its pods have a scheduler of their own"
		case len(pod.Spec.ResourceClaims) > 0:
			return "its pods claim devices"
		case slices.ContainsFunc(pod.Spec.Volumes, mayBeLocal):
			return "its pods have volumes that may not follow them"
		case kube.LosesData(pod):
			return "its pods would lose an emptyDir, and lack the annotation " + kube.EvictEmptyDir + `: "true"`
		}
	}
	return ""
}

// mayBeLocal is true of every volume but those that any node makes afresh.
func mayBeLocal(v corev1.Volume) bool {
	return v.EmptyDir == nil && v.ConfigMap == nil && v.Secret == nil && v.Projected == nil && v.DownwardAPI == nil && v.Image == nil && v.NFS == nil
}

func open(node *corev1.Node) string {
	switch {
	case !nodeReady(node):
		return "is not ready"
	case node.Spec.Unschedulable:
		return "is cordoned"
	}
	return ""
}

// labelled keeps the nodes without a zone from passing for an empty zone.
func (c *cluster) labelled(w *workload, pod *corev1.Pod) rule {
	return func(node *corev1.Node) string {
		for _, key := range w.keys {
			if _, has := c.labels(pod.Spec.NodeName)[key]; has && !metav1.HasLabel(node.ObjectMeta, key) {
				return "has no label " + key
			}
		}
		return ""
	}
}

// tolerated also minds PreferNoSchedule, for which the scheduler would choose another node.
func tolerated(pod *corev1.Pod) rule {
	return func(node *corev1.Node) string {
		if taint, found := untolerated(pod, node, nil); found {
			return "has the taint " + taint.Key
		}
		return ""
	}
}

func untolerated(pod *corev1.Pod, node *corev1.Node, counts func(*corev1.Taint) bool) (corev1.Taint, bool) {
	return scheduling.FindMatchingUntoleratedTaint(logr.Discard(), node.Spec.Taints, pod.Spec.Tolerations, counts, true)
}

func (c *cluster) selected(pod *corev1.Pod) rule {
	required, liking := nodeaffinity.GetRequiredNodeAffinity(pod), func(*corev1.Node) int64 { return 0 }
	if a := pod.Spec.Affinity; a != nil && a.NodeAffinity != nil {
		if preferred, err := nodeaffinity.NewPreferredSchedulingTerms(a.NodeAffinity.PreferredDuringSchedulingIgnoredDuringExecution); err == nil {
			liking = preferred.Score
		}
	}
	return func(node *corev1.Node) string {
		if matches, _ := required.Match(node); !matches { // a bad term matches nothing
			return "does not match the node selector or affinity"
		}
		if liking(node) < liking(c.node[pod.Spec.NodeName]) {
			return "is less preferred by the node affinity"
		}
		return ""
	}
}

func (c *cluster) portsFree(pod *corev1.Pod) rule {
	wanted := hostPorts(pod)
	everywhere := func(p corev1.ContainerPort) bool { return cmp.Or(p.HostIP, "0.0.0.0") == "0.0.0.0" }
	return func(node *corev1.Node) string {
		for _, want := range wanted {
			for _, other := range c.podsOn[node.Name] {
				if slices.ContainsFunc(hostPorts(other), func(taken corev1.ContainerPort) bool {
					return taken.HostPort == want.HostPort && taken.Protocol == want.Protocol &&
						(taken.HostIP == want.HostIP || everywhere(taken) || everywhere(want))
				}) {
					return fmt.Sprintf("has host port %d in use", want.HostPort)
				}
			}
		}
		return ""
	}
}

func hostPorts(pod *corev1.Pod) (ports []corev1.ContainerPort) {
	for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		for _, port := range container.Ports {
			if port.HostPort != 0 {
				ports = append(ports, port)
			}
		}
	}
	return ports
}

// roomy counts the pods that are still stopping, as the scheduler does, and
// never counts on preemption.
func (c *cluster) roomy(pod *corev1.Pod) rule {
	requests := func(pod *corev1.Pod) corev1.ResourceList {
		return resources.PodRequests(pod, resources.PodResourcesOptions{})
	}
	wanted := requests(pod)
	return func(node *corev1.Node) string {
		if int64(len(c.podsOn[node.Name])) >= node.Status.Allocatable.Pods().Value() {
			return "has as many pods as it may"
		}
		total := wanted.DeepCopy()
		for _, other := range c.podsOn[node.Name] {
			for name, amount := range requests(other) {
				if sum, matters := total[name]; matters {
					sum.Add(amount)
					total[name] = sum
				}
			}
		}
		for _, name := range slices.Sorted(maps.Keys(wanted)) {
			if want, sum := wanted[name], total[name]; !want.IsZero() && sum.Cmp(node.Status.Allocatable[name]) > 0 {
				return "has too little " + string(name)
			}
		}
		return ""
	}
}
