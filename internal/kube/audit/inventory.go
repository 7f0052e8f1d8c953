package audit

import (
	"context"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"drover/internal/kube"
)

// Take reads a cluster's inventory. It only lists, and changes nothing.
func Take(ctx context.Context, client *kube.Client, options Options) (Inventory, error) {
	inventory := Inventory{Nodes: map[string]map[string]string{}}
	owners := map[types.UID]int{} // by a pod's controller: its place in Workloads
	add := func(kind string, meta metav1.ObjectMeta, replicas *int32) {
		if meta.Annotations[IgnoreAnnotation] != "ignore" && meta.DeletionTimestamp == nil && replicas != nil {
			owners[meta.UID] = len(inventory.Workloads)
			inventory.Workloads = append(inventory.Workloads, Placed{Kind: kind, Namespace: meta.Namespace, Name: meta.Name, Replicas: int(*replicas)})
		}
	}
	all, chosen, namespace := metav1.ListOptions{}, metav1.ListOptions{LabelSelector: options.Selector}, options.Namespace
	err := kube.Each(ctx, client.Nodes(), all, func(node *corev1.Node) { inventory.Nodes[node.Name] = node.Labels })
	if err != nil {
		return inventory, fmt.Errorf("listing nodes: %w", err)
	}
	err = kube.Each(ctx, client.Deployments(namespace), chosen, func(d *appsv1.Deployment) { add("Deployment", d.ObjectMeta, d.Spec.Replicas) })
	if err != nil {
		return inventory, fmt.Errorf("listing Deployments: %w", err)
	}
	err = kube.Each(ctx, client.StatefulSets(namespace), chosen, func(s *appsv1.StatefulSet) { add("StatefulSet", s.ObjectMeta, s.Spec.Replicas) })
	if err != nil {
		return inventory, fmt.Errorf("listing StatefulSets: %w", err)
	}
	err = kube.Each(ctx, client.ReplicaSets(namespace), all, func(set *appsv1.ReplicaSet) {
		if i, known := owners[kube.Owner(set)]; known {
			owners[set.UID] = i
		}
	})
	if err != nil {
		return inventory, fmt.Errorf("listing ReplicaSets: %w", err)
	}
	err = kube.Each(ctx, client.Pods(namespace), metav1.ListOptions{FieldSelector: kube.UnfinishedPods}, func(pod *corev1.Pod) {
		switch i, known := owners[kube.Owner(pod)]; {
		case !known || pod.Spec.NodeName == "" || pod.DeletionTimestamp != nil:
		case kube.PodReady(pod):
			inventory.Workloads[i].Ready = append(inventory.Workloads[i].Ready, pod.Spec.NodeName)
		default:
			inventory.Workloads[i].Unready = append(inventory.Workloads[i].Unready, pod.Spec.NodeName)
		}
	})
	if err != nil {
		return inventory, fmt.Errorf("listing pods: %w", err)
	}
	return inventory, nil
}
