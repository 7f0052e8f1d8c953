package kube

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/pager"
)

// UnfinishedPods is a field selector for the pods that may still run.
const UnfinishedPods = "status.phase!=Succeeded,status.phase!=Failed"

// PodReady reports whether a pod serves, and is not on its way out.
func PodReady(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

// Owner is the UID of the object's controller, or empty.
func Owner(object metav1.Object) types.UID {
	if ref := metav1.GetControllerOfNoCopy(object); ref != nil {
		return ref.UID
	}
	return ""
}

// Evict asks for a pod's graceful end, which its disruption budget may refuse.
// It spares a newer pod of the same name, and asks only once.
func (c *Client) Evict(ctx context.Context, pod *corev1.Pod, dryRun bool) error {
	eviction := &policyv1.Eviction{
		ObjectMeta:    metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name},
		DeleteOptions: &metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(pod.UID))},
	}
	eviction.SetGroupVersionKind(policyv1.SchemeGroupVersion.WithKind("Eviction"))
	request := c.core.Post().Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("eviction").MaxRetries(0)
	if dryRun {
		request = request.Param("dryRun", metav1.DryRunAll)
	}
	return request.Body(eviction).Do(ctx).Error()
}

// Each visits a resource's objects, and holds only some pages of them in memory.
func Each[T Object, L runtime.Object](ctx context.Context, r *Resource[T, L], options metav1.ListOptions, visit func(T)) error {
	pages := pager.New(func(ctx context.Context, o metav1.ListOptions) (runtime.Object, error) { return r.List(ctx, o) })
	return pages.EachListItemWithAlloc(ctx, options, func(item runtime.Object) error {
		object, ok := item.(T)
		if !ok {
			return fmt.Errorf("the API server sent a %T in a list of %T", item, object)
		}
		visit(object)
		return nil
	})
}
