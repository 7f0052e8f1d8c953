package kube

import (
	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	storagev1 "k8s.io/api/storage/v1"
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

// Secrets reaches those of a namespace.
func (c *Client) Secrets(namespace string) *Resource[*corev1.Secret, *corev1.SecretList] {
	return resource[corev1.Secret, corev1.SecretList](c, c.core, "secrets", namespace)
}

// ConfigMaps reaches those of a namespace.
func (c *Client) ConfigMaps(namespace string) *Resource[*corev1.ConfigMap, *corev1.ConfigMapList] {
	return resource[corev1.ConfigMap, corev1.ConfigMapList](c, c.core, "configmaps", namespace)
}

// PersistentVolumeClaims reaches those of a namespace.
func (c *Client) PersistentVolumeClaims(namespace string) *Resource[*corev1.PersistentVolumeClaim, *corev1.PersistentVolumeClaimList] {
	return resource[corev1.PersistentVolumeClaim, corev1.PersistentVolumeClaimList](c, c.core, "persistentvolumeclaims", namespace)
}

// PersistentVolumes reaches those of the cluster.
func (c *Client) PersistentVolumes() *Resource[*corev1.PersistentVolume, *corev1.PersistentVolumeList] {
	return resource[corev1.PersistentVolume, corev1.PersistentVolumeList](c, c.core, "persistentvolumes", "")
}

// StorageClasses reaches those of the cluster.
func (c *Client) StorageClasses() *Resource[*storagev1.StorageClass, *storagev1.StorageClassList] {
	return resource[storagev1.StorageClass, storagev1.StorageClassList](c, c.storage, "storageclasses", "")
}

// Ingresses reaches those of a namespace.
func (c *Client) Ingresses(namespace string) *Resource[*networkingv1.Ingress, *networkingv1.IngressList] {
	return resource[networkingv1.Ingress, networkingv1.IngressList](c, c.networking, "ingresses", namespace)
}

// IngressClasses reaches those of the cluster.
func (c *Client) IngressClasses() *Resource[*networkingv1.IngressClass, *networkingv1.IngressClassList] {
	return resource[networkingv1.IngressClass, networkingv1.IngressClassList](c, c.networking, "ingressclasses", "")
}
