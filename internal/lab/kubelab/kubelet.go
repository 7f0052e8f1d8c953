package kubelab

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"net/http"
	"net/netip"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Node is a ready node with 8 cores, 32 GiB and room for 110 pods, for AddNode.
// It has the label kubernetes.io/hostname besides those given, and ips as its
// internal addresses.
func Node(name string, labels map[string]string, ips ...netip.Addr) *corev1.Node {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{corev1.LabelHostname: name}}}
	maps.Copy(node.Labels, labels)
	node.Status.Capacity = corev1.ResourceList{
		corev1.ResourceCPU: resource.MustParse("8"), corev1.ResourceMemory: resource.MustParse("32Gi"), corev1.ResourcePods: resource.MustParse("110"),
	}
	node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
	for _, ip := range ips {
		node.Status.Addresses = append(node.Status.Addresses, corev1.NodeAddress{Type: corev1.NodeInternalIP, Address: ip.String()})
	}
	return node
}

// AddNode registers a node, as its kubelet would.
func (c *Client) AddNode(ctx context.Context, node *corev1.Node) error {
	return c.Do(ctx, http.MethodPost, "/api/v1/nodes", node, nil)
}

// SetNodeReady sets a node's Ready condition. Nothing taints the node for it.
func (c *Client) SetNodeReady(ctx context.Context, name string, ready bool) error {
	patch := `{"status": {"conditions": [{"type": "Ready", "status": "` + string(conditionStatus(ready)) + `"}]}}`
	return c.Do(ctx, http.MethodPatch, "/api/v1/nodes/"+name+"/status", json.RawMessage(patch), nil)
}

// SetPodReady reports a pod as running, and as ready or not. Its IP is
// pod.Status.PodIP, if the caller has set that.
func (c *Client) SetPodReady(ctx context.Context, pod *corev1.Pod, ready bool) error {
	patch := struct {
		Status corev1.PodStatus `json:"status"`
	}{corev1.PodStatus{Phase: corev1.PodRunning, PodIP: pod.Status.PodIP, Conditions: []corev1.PodCondition{
		{Type: corev1.PodScheduled, Status: corev1.ConditionTrue},
		{Type: corev1.PodReady, Status: conditionStatus(ready), LastTransitionTime: metav1.Now()},
	}}}
	return c.Do(ctx, http.MethodPatch, podPath(pod)+"/status", patch, nil)
}

// FinishPod removes a pod at once, as its kubelet does when its containers have ended.
func (c *Client) FinishPod(ctx context.Context, pod *corev1.Pod) error {
	options := metav1.NewDeleteOptions(0)
	options.Preconditions = metav1.NewUIDPreconditions(string(pod.UID)) // a StatefulSet uses the name again
	return c.Do(ctx, http.MethodDelete, podPath(pod), options, nil)
}

// SettlePods does once what the kubelets would: pods that wait on a node become
// ready, and those that are being deleted go.
func (c *Client) SettlePods(ctx context.Context) error {
	var pods corev1.PodList
	if err := c.Get(ctx, "/api/v1/pods", &pods); err != nil {
		return err
	}
	var errs []error
	for i := range pods.Items {
		var err error
		switch pod := &pods.Items[i]; {
		case pod.DeletionTimestamp != nil:
			err = c.FinishPod(ctx, pod)
		case pod.Spec.NodeName != "" && pod.Status.Phase == corev1.PodPending:
			err = c.SetPodReady(ctx, pod, true)
		}
		if !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) {
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

// RunKubelets repeats SettlePods until stop is called, also through failures of the API.
func (c *Client) RunKubelets() (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
			_ = c.SettlePods(ctx)
		}
	})
	return func() { cancel(); running.Wait() }
}

func podPath(pod *corev1.Pod) string {
	return "/api/v1/namespaces/" + pod.Namespace + "/pods/" + pod.Name
}

func conditionStatus(holds bool) corev1.ConditionStatus {
	if holds {
		return corev1.ConditionTrue
	}
	return corev1.ConditionFalse
}
