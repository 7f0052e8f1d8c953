package failover

import (
	"fmt"
	"slices"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	scheduling "k8s.io/component-helpers/scheduling/corev1"

	"drover/internal/kube"
)

// action is what becomes of a dead node's pod.
type action int

const (
	ignore  action = iota
	leave          // and say why
	replace        // by an ordinary deletion, which its node completes if it returns
	force          // once its lease has run out
)

// fate is an action, and for a pod that is left, the reason.
type fate struct {
	action action
	why    string
}

// claim is one of a pod's claims. volume is nil until it is bound.
type claim struct {
	*corev1.PersistentVolumeClaim
	volume *corev1.PersistentVolume
}

// usualToleration is how long Kubernetes lets a pod stay on a dead node, unless the pod says otherwise.
const usualToleration = 300

// fateOf decides on a dead node's pod. others are the other nodes.
func fateOf(pod *corev1.Pod, claims []claim, others []*corev1.Node) fate {
	owner := metav1.GetControllerOfNoCopy(pod)
	switch {
	case kube.Forced(pod), owner != nil && (owner.Kind == "DaemonSet" || owner.Kind == "Node"):
		return fate{}
	case owner == nil:
		return fate{leave, "it has no controller to replace it"}
	}
	for _, c := range claims {
		if c.isLocal(others) {
			return fate{leave, fmt.Sprintf("no other node can reach its volume %s; bring the node back", c.volume.Name)}
		}
	}
	byHand := fmt.Sprintf("once the machine is surely off, run `kubectl delete pod --force -n %s %s`", pod.Namespace, pod.Name)
	switch leased := kube.PodCondition(pod, kube.PodLeased).Status; {
	case leased == corev1.ConditionTrue, leased == corev1.ConditionFalse:
		return fate{action: force}
	case kube.OptsIn(pod):
		return fate{leave, "its node had not yet put it under a lease; " + byHand}
	case owner.Kind == "StatefulSet", slices.ContainsFunc(claims, claim.hasOneWriter), slices.ContainsFunc(pod.Spec.Volumes, isWritableDisk):
		return fate{leave, fmt.Sprintf("it must not run twice, and lacks the label %s=true; %s", kube.FailoverLabel, byHand)}
	case pod.DeletionTimestamp != nil:
		return fate{}
	case wantsToStay(pod):
		return fate{leave, "it tolerates a node that is unreachable"}
	case pod.Status.Phase == corev1.PodPending && tolerates(pod, downTaint(kube.DownMachine)):
		return fate{leave, "it tolerates the taint " + kube.DownTaint + ", so its successor could land there too"}
	}
	return fate{action: replace}
}

func (c claim) isLocal(others []*corev1.Node) bool {
	if c.volume == nil || c.volume.Spec.NodeAffinity == nil || c.volume.Spec.NodeAffinity.Required == nil {
		return false
	}
	return !slices.ContainsFunc(others, func(node *corev1.Node) bool {
		matches, _ := scheduling.MatchNodeSelectorTerms(node, c.volume.Spec.NodeAffinity.Required) // the API has checked them
		return matches
	})
}

func (c claim) hasOneWriter() bool {
	return !slices.Contains(c.Spec.AccessModes, corev1.ReadWriteMany) &&
		slices.ContainsFunc(c.Spec.AccessModes, func(mode corev1.PersistentVolumeAccessMode) bool { return mode != corev1.ReadOnlyMany })
}

// isWritableDisk reports whether a pod names a shared block device by itself, with no claim.
func isWritableDisk(v corev1.Volume) bool {
	return v.ISCSI != nil && !v.ISCSI.ReadOnly || v.FC != nil && !v.FC.ReadOnly
}

func wantsToStay(pod *corev1.Pod) bool {
	unreachable := corev1.Taint{Key: corev1.TaintNodeUnreachable, Effect: corev1.TaintEffectNoExecute}
	return slices.ContainsFunc(pod.Spec.Tolerations, func(t corev1.Toleration) bool {
		return t.ToleratesTaint(logr.Discard(), &unreachable, true) && (t.TolerationSeconds == nil || *t.TolerationSeconds > usualToleration)
	})
}

func tolerates(pod *corev1.Pod, taint corev1.Taint) bool {
	return scheduling.TolerationsTolerateTaint(logr.Discard(), pod.Spec.Tolerations, &taint, true)
}

// attachment is the name under which a node lists the claim's volume as in use, or "".
func (c claim) attachment() corev1.UniqueVolumeName {
	if c.volume == nil || c.volume.Spec.CSI == nil {
		return ""
	}
	return corev1.UniqueVolumeName("kubernetes.io/csi/" + c.volume.Spec.CSI.Driver + "^" + c.volume.Spec.CSI.VolumeHandle)
}
