package spread

import (
	"cmp"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"drover/internal/kube"
)

// objects are what the API has, each kind by namespace and name.
type objects struct {
	nodes        []*corev1.Node
	pods         []*corev1.Pod // none that has finished
	deployments  []*appsv1.Deployment
	replicaSets  []*appsv1.ReplicaSet
	statefulSets []*appsv1.StatefulSet
}

// A cluster is the objects, sorted out for one round of decisions.
type cluster struct {
	nodes     []*corev1.Node
	node      map[string]*corev1.Node
	podsOn    map[string][]*corev1.Pod
	workloads []*workload
	released  []*corev1.Pod // have a cost of drover's, and no longer opt in
}

// A workload has opted in. It is a Deployment, a StatefulSet, or a ReplicaSet
// that belongs to no Deployment.
type workload struct {
	ref       corev1.ObjectReference
	keys      []string
	invalid   error
	rebalance bool
	replicas  int
	template  *corev1.PodTemplateSpec
	revision  string // changes with the template
	changing  bool   // its controller has work to do, or is paused
	// pods have not been told to go. One that has may linger for hours on a dead node.
	pods []*corev1.Pod
}

func sortOut(all objects) *cluster {
	c := &cluster{nodes: all.nodes, node: map[string]*corev1.Node{}, podsOn: map[string][]*corev1.Pod{}}
	for _, node := range all.nodes {
		c.node[node.Name] = node
	}
	owners := map[types.UID]*workload{} // nil for one that is known, and has not opted in
	add := func(kind string, meta *metav1.ObjectMeta, replicas *int32, template *corev1.PodTemplateSpec, revision string, changing bool) {
		w := optIn(meta, template)
		owners[meta.UID] = w
		if w != nil {
			w.ref = corev1.ObjectReference{APIVersion: "apps/v1", Kind: kind, Namespace: meta.Namespace, Name: meta.Name, UID: meta.UID}
			w.replicas, w.revision = int(*cmp.Or(replicas, new(int32(1)))), revision
			w.changing = changing || meta.DeletionTimestamp != nil
			c.workloads = append(c.workloads, w)
		}
	}
	for _, d := range all.deployments {
		add("Deployment", &d.ObjectMeta, d.Spec.Replicas, &d.Spec.Template, d.Annotations[deploymentRevision],
			d.Spec.Paused || d.Status.ObservedGeneration < d.Generation || d.Status.UpdatedReplicas != d.Status.Replicas)
	}
	for _, s := range all.statefulSets {
		// With a partition or OnDelete, an evicted pod could come back as another version.
		add("StatefulSet", &s.ObjectMeta, s.Spec.Replicas, &s.Spec.Template, s.Status.UpdateRevision,
			s.Status.ObservedGeneration < s.Generation || s.Status.UpdatedReplicas != s.Status.Replicas)
	}
	for _, r := range all.replicaSets {
		// A Deployment copies its annotations to its ReplicaSets and never takes them off.
		if owner := metav1.GetControllerOfNoCopy(r); owner == nil || owner.Kind != "Deployment" {
			add("ReplicaSet", &r.ObjectMeta, r.Spec.Replicas, &r.Spec.Template, "", r.Status.ObservedGeneration < r.Generation)
		} else if w, known := owners[owner.UID]; known {
			owners[r.UID] = w
		}
	}
	for _, pod := range all.pods {
		if name := pod.Spec.NodeName; name != "" {
			c.podsOn[name] = append(c.podsOn[name], pod)
		}
		switch w, known := owners[kube.Owner(pod)]; {
		case pod.DeletionTimestamp != nil:
		case w != nil:
			w.pods = append(w.pods, pod)
		case known && pod.Annotations[ownCost] != "":
			c.released = append(c.released, pod)
		}
	}
	return c
}

// optIn reads the annotations of a workload, or else those of its pod template.
func optIn(meta *metav1.ObjectMeta, template *corev1.PodTemplateSpec) *workload {
	annotation := func(key string) (string, bool) {
		if value, found := meta.Annotations[key]; found {
			return value, true
		}
		value, found := template.Annotations[key]
		return value, found
	}
	value, found := annotation(Annotation)
	if !found {
		return nil
	}
	w := &workload{template: template}
	w.keys, w.invalid = parseKeys(value)
	switch value, found := annotation(RebalanceAnnotation); {
	case !found || value == "true":
		w.rebalance = true
	case value != "false":
		w.invalid = fmt.Errorf(`%s is "true" or "false", not %.80q`, RebalanceAnnotation, value)
	}
	return w
}

// whole reports whether the workload has just the pods that it wants, all of one
// version and ready.
func (c *cluster) whole(w *workload) bool {
	return !w.changing && len(w.pods) == w.replicas && !slices.ContainsFunc(w.pods, func(pod *corev1.Pod) bool {
		return !kube.PodReady(pod) || !nodeReady(c.node[pod.Spec.NodeName]) || kube.Owner(pod) != kube.Owner(w.pods[0])
	})
}

// labels are those of a node, which may have been deleted.
func (c *cluster) labels(name string) map[string]string {
	if node := c.node[name]; node != nil {
		return node.Labels
	}
	return nil
}

// unknownKey is a key of the workload that no node has, or empty.
func (c *cluster) unknownKey(w *workload) string {
	for _, key := range w.keys {
		if !slices.ContainsFunc(c.nodes, func(node *corev1.Node) bool { return metav1.HasLabel(node.ObjectMeta, key) }) {
			return key
		}
	}
	return ""
}

func nodeReady(node *corev1.Node) bool {
	return node != nil && node.DeletionTimestamp == nil && slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
}

// nodeOpen reports whether a node takes new pods.
func nodeOpen(node *corev1.Node) bool { return nodeReady(node) && !node.Spec.Unschedulable }
