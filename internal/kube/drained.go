package kube

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// DrainLabel is on a Node from `drover drain` until `drover resume`, with one of these values.
const (
	DrainLabel    = "drover/drain"
	DrainEvicting = "evicting"
	DrainDone     = "done"
)

// Drained reports whether a drain has emptied the node, and it is still cordoned. Its
// kubelet may then be stopped on purpose.
func Drained(node *corev1.Node) bool {
	return node.Labels[DrainLabel] == DrainDone && node.Spec.Unschedulable
}

// SafeToEvict is the cluster autoscaler's annotation of a pod, "true" or "false".
const SafeToEvict = "cluster-autoscaler.kubernetes.io/safe-to-evict"

// EvictEmptyDir is the annotation by whose value "true" a pod says that it can do without what is in its emptyDirs.
const EvictEmptyDir = "drover/evict-emptydir"

// LosesData reports whether a pod's eviction would delete an emptyDir without its consent.
func LosesData(pod *corev1.Pod) bool {
	if pod.Annotations[EvictEmptyDir] == "true" || pod.Annotations[SafeToEvict] == "true" {
		return false
	}
	return slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.EmptyDir != nil })
}
