package kube

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// DownTaint keeps new pods off a node that has gone silent.
const DownTaint = "drover/down"

// Down is the value of a DownTaint: what has gone silent.
type Down string

// What can be down.
const (
	NothingDown Down = ""
	DownKubelet Down = "kubelet" // its pods may well serve
	DownMachine Down = "machine"
)

// DownOf reads a node's DownTaint.
func DownOf(node *corev1.Node) Down {
	i := slices.IndexFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == DownTaint })
	if i < 0 {
		return NothingDown
	}
	return Down(node.Spec.Taints[i].Value)
}

// MachineDown reports whether a node's machine has stopped answering.
func MachineDown(node *corev1.Node) bool { return DownOf(node) == DownMachine }

// The terms between a node's fence and the controller that replaces a dead node's pods.
const (
	// FailoverLabel, set to "true", opts a pod in.
	FailoverLabel = "drover/failover"
	// FenceAnnotation is such a pod's fencing number.
	FenceAnnotation = "drover/fence"
	// PodLeased is its condition. Unknown: it has a number. True: its node will stop it unless
	// it reads True again within a PodLease. False: the lease is revoked. It is a condition
	// because those are not copied with a pod.
	PodLeased corev1.PodConditionType = "drover/Leased"
	// PodLease outlasts an election of the store, and a restart of the node's agent.
	PodLease = 15 * time.Second
)

// OptsIn reports whether a pod asks to run under a lease.
func OptsIn(pod *corev1.Pod) bool { return pod.Labels[FailoverLabel] == "true" }

// PodCondition returns one of a pod's conditions, which is empty if the pod lacks it.
func PodCondition(pod *corev1.Pod, kind corev1.PodConditionType) corev1.PodCondition {
	i := slices.IndexFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == kind })
	if i < 0 {
		return corev1.PodCondition{}
	}
	return pod.Status.Conditions[i]
}

// Forced reports whether a pod has been deleted without waiting for its node.
func Forced(pod *corev1.Pod) bool {
	return pod.DeletionGracePeriodSeconds != nil && *pod.DeletionGracePeriodSeconds == 0
}

// SetPodConditions sets conditions and annotations of a pod, unless that has changed since it was read.
func (c *Client) SetPodConditions(ctx context.Context, pod *corev1.Pod, annotations map[string]string, conditions ...corev1.PodCondition) error {
	var patch struct {
		Metadata metav1.ObjectMeta `json:"metadata"`
		Status   corev1.PodStatus  `json:"status"`
	}
	patch.Metadata = metav1.ObjectMeta{ResourceVersion: pod.ResourceVersion, Annotations: annotations}
	for _, condition := range conditions {
		condition.LastTransitionTime = metav1.Now()
		patch.Status.Conditions = append(patch.Status.Conditions, condition)
	}
	body, err := json.Marshal(patch)
	if err == nil {
		_, err = c.Pods(pod.Namespace).Patch(ctx, pod.Name, types.StrategicMergePatchType, body, metav1.PatchOptions{}, "status")
	}
	return err
}
