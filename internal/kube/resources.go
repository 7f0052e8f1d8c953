package kube

import (
	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
)

// Nodes reaches those of the cluster.
func (c *Client) Nodes() *Resource[*corev1.Node, *corev1.NodeList] {
	return resource[corev1.Node, corev1.NodeList](c, c.core, "nodes", "")
}

// Pods reaches those of a namespace.
func (c *Client) Pods(namespace string) *Resource[*corev1.Pod, *corev1.PodList] {
	return resource[corev1.Pod, corev1.PodList](c, c.core, "pods", namespace)
}

// Services reaches those of a namespace.
func (c *Client) Services(namespace string) *Resource[*corev1.Service, *corev1.ServiceList] {
	return resource[corev1.Service, corev1.ServiceList](c, c.core, "services", namespace)
}

// Events reaches those of a namespace.
func (c *Client) Events(namespace string) *Resource[*corev1.Event, *corev1.EventList] {
	return resource[corev1.Event, corev1.EventList](c, c.core, "events", namespace)
}

// EndpointSlices reaches those of a namespace.
func (c *Client) EndpointSlices(namespace string) *Resource[*discoveryv1.EndpointSlice, *discoveryv1.EndpointSliceList] {
	return resource[discoveryv1.EndpointSlice, discoveryv1.EndpointSliceList](c, c.discovery, "endpointslices", namespace)
}

// Deployments reaches those of a namespace.
func (c *Client) Deployments(namespace string) *Resource[*appsv1.Deployment, *appsv1.DeploymentList] {
	return resource[appsv1.Deployment, appsv1.DeploymentList](c, c.apps, "deployments", namespace)
}

// ReplicaSets reaches those of a namespace.
func (c *Client) ReplicaSets(namespace string) *Resource[*appsv1.ReplicaSet, *appsv1.ReplicaSetList] {
	return resource[appsv1.ReplicaSet, appsv1.ReplicaSetList](c, c.apps, "replicasets", namespace)
}

// StatefulSets reaches those of a namespace.
func (c *Client) StatefulSets(namespace string) *Resource[*appsv1.StatefulSet, *appsv1.StatefulSetList] {
	return resource[appsv1.StatefulSet, appsv1.StatefulSetList](c, c.apps, "statefulsets", namespace)
}

// Leases reaches those of a namespace.
func (c *Client) Leases(namespace string) *Resource[*coordinationv1.Lease, *coordinationv1.LeaseList] {
	return resource[coordinationv1.Lease, coordinationv1.LeaseList](c, c.coordination, "leases", namespace)
}
