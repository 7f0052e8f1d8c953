package failover

import (
	"context"
	"encoding/json"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"drover/internal/kube"
	"drover/internal/notice"
	"drover/internal/wakeup"
)

// anyVersion lets a server answer from its cache, even while the store elects a leader.
// What is out of date cannot be written over.
const anyVersion = "0"

func downTaint(what kube.Down) corev1.Taint {
	return corev1.Taint{Key: kube.DownTaint, Value: string(what), Effect: corev1.TaintEffectNoSchedule}
}

// overtaken reports whether a write has failed only because another came first.
func overtaken(err error) bool { return apierrors.IsConflict(err) || apierrors.IsNotFound(err) }

// mark sets a node's taint, or takes it away.
func (c *Controller) mark(ctx context.Context, node *corev1.Node, what kube.Down) error {
	var patch struct {
		Metadata metav1.ObjectMeta `json:"metadata"`
		Spec     struct {
			Taints []corev1.Taint `json:"taints"`
		} `json:"spec"`
	}
	patch.Metadata.ResourceVersion = node.ResourceVersion
	patch.Spec.Taints = slices.DeleteFunc(slices.Clone(node.Spec.Taints), func(t corev1.Taint) bool { return t.Key == kube.DownTaint })
	if what != kube.NothingDown {
		patch.Spec.Taints = append(patch.Spec.Taints, downTaint(what))
	}
	body, err := json.Marshal(patch)
	if err != nil {
		return err
	}
	if _, err := c.client.Nodes().Patch(ctx, node.Name, types.MergePatchType, body, metav1.PatchOptions{}); err != nil {
		return err
	}
	switch what {
	case kube.DownMachine:
		c.opts.Event(notice.KubernetesNodeLost, node.Name, node.Name+" does not answer, so its pods leave their Services")
	case kube.DownKubelet:
		c.opts.Event(notice.KubernetesNodeLost, node.Name, "the kubelet of "+node.Name+" does not report, so the node gets no new pods")
	default:
		c.opts.Event(notice.KubernetesNodeBack, node.Name, "the kubelet of "+node.Name+" reports again")
	}
	return nil
}

// withdraw takes a node's endpoints out of the EndpointSlices. The controller manager would
// do so for pods that are not ready, but it may have died with the node. It puts them back
// when the kubelet says that they are ready.
func (c *Controller) withdraw(ctx context.Context, node string) error {
	list, err := c.client.EndpointSlices(kube.AllNamespaces).List(ctx, metav1.ListOptions{
		ResourceVersion: anyVersion, LabelSelector: discoveryv1.LabelManagedBy + "=endpointslice-controller.k8s.io",
	})
	if err != nil {
		return err
	}
	due := slices.DeleteFunc(list.Items, func(slice discoveryv1.EndpointSlice) (unchanged bool) {
		unchanged = true
		for i, e := range slice.Endpoints {
			if e.NodeName != nil && *e.NodeName == node && (e.Conditions.Serving == nil || *e.Conditions.Serving) {
				slice.Endpoints[i].Conditions.Ready, slice.Endpoints[i].Conditions.Serving = new(false), new(false)
				unchanged = false
			}
		}
		return unchanged
	})
	return eachAtOnce(due, func(slice discoveryv1.EndpointSlice) error {
		_, err := c.client.EndpointSlices(slice.Namespace).Update(ctx, &slice, metav1.UpdateOptions{})
		return err
	})
}

func eachAtOnce[T any](items []T, do func(T) error) error {
	failures := make([]error, len(items))
	wakeup.All(items, func(i int, item T) { failures[i] = do(item) })
	return errors.Join(failures...)
}

// unready is the condition of a pod whose machine is down. Its kubelet writes over it.
func unready(node string) corev1.PodCondition {
	return corev1.PodCondition{Type: corev1.PodReady, Status: corev1.ConditionFalse, Reason: "NodeDown", Message: node + " does not answer."}
}

// revocation has the pod's version in its message, which tells it from any later one.
func revocation(pod *corev1.Pod) corev1.PodCondition {
	return corev1.PodCondition{
		Type: kube.PodLeased, Status: corev1.ConditionFalse, Reason: "Revoked", Message: "Revoked at version " + pod.ResourceVersion + ".",
	}
}

// release strikes volumes from those that a node has in use. Else the controller manager would
// wait six minutes for their unmounting, before it detached them. It still detaches none that
// a pod on the node needs.
func (c *Controller) release(ctx context.Context, name string, claims []claim) error {
	if !slices.ContainsFunc(claims, func(c claim) bool { return c.attachment() != "" }) {
		return nil
	}
	c.releasing.Lock()
	defer c.releasing.Unlock()
	node, err := c.client.Nodes().Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	node.Status.VolumesInUse = slices.DeleteFunc(node.Status.VolumesInUse, func(volume corev1.UniqueVolumeName) bool {
		return slices.ContainsFunc(claims, func(c claim) bool { return c.attachment() == volume })
	})
	_, err = c.client.Nodes().UpdateStatus(ctx, node, metav1.UpdateOptions{})
	return err
}
