package spread

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"sync"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"drover/internal/kube"
)

// mirrors are all that the active controller watches.
type mirrors struct {
	changed      chan struct{}
	nodes        *kube.Mirror[*corev1.Node]
	pods         *kube.Mirror[*corev1.Pod]
	deployments  *kube.Mirror[*appsv1.Deployment]
	replicaSets  *kube.Mirror[*appsv1.ReplicaSet]
	statefulSets *kube.Mirror[*appsv1.StatefulSet]
}

func newMirrors(client *kube.Client) *mirrors {
	changed, all := make(chan struct{}, 1), kube.AllNamespaces
	return &mirrors{
		changed: changed,
		nodes: kube.NewMirror(client.Nodes(), kube.MirrorOptions[*corev1.Node]{Changed: changed, Trim: func(n *corev1.Node) {
			n.Annotations, n.Status = nil, corev1.NodeStatus{Allocatable: n.Status.Allocatable, Conditions: n.Status.Conditions}
		}}),
		pods: kube.NewMirror(client.Pods(all), kube.MirrorOptions[*corev1.Pod]{Changed: changed, Fields: kube.UnfinishedPods, Trim: trimPod}),
		deployments: kube.NewMirror(client.Deployments(all), kube.MirrorOptions[*appsv1.Deployment]{Changed: changed, Trim: func(d *appsv1.Deployment) {
			trimWorkload(&d.ObjectMeta, &d.Spec.Template)
		}}),
		replicaSets: kube.NewMirror(client.ReplicaSets(all), kube.MirrorOptions[*appsv1.ReplicaSet]{Changed: changed, Trim: func(r *appsv1.ReplicaSet) {
			trimWorkload(&r.ObjectMeta, &r.Spec.Template)
		}}),
		statefulSets: kube.NewMirror(client.StatefulSets(all), kube.MirrorOptions[*appsv1.StatefulSet]{Changed: changed, Trim: func(s *appsv1.StatefulSet) {
			trimWorkload(&s.ObjectMeta, &s.Spec.Template)
		}}),
	}
}

func (m *mirrors) run(ctx context.Context) {
	var running sync.WaitGroup
	for _, run := range []func(context.Context){m.nodes.Run, m.pods.Run, m.deployments.Run, m.replicaSets.Run, m.statefulSets.Run} {
		running.Go(func() { run(ctx) })
	}
	running.Wait()
}

// current reports whether all mirrors are complete and being watched.
func (m *mirrors) current() (bool, error) {
	err := cmp.Or(m.nodes.Err(), m.pods.Err(), m.deployments.Err(), m.replicaSets.Err(), m.statefulSets.Err())
	return err == nil && m.nodes.Synced() && m.pods.Synced() && m.deployments.Synced() && m.replicaSets.Synced() && m.statefulSets.Synced(), err
}

func (m *mirrors) objects() objects {
	return objects{m.nodes.List(), m.pods.List(), m.deployments.List(), m.replicaSets.List(), m.statefulSets.List()}
}

func trimAnnotations(meta *metav1.ObjectMeta) {
	maps.DeleteFunc(meta.Annotations, func(key, _ string) bool {
		return !strings.HasPrefix(key, "drover/") && key != corev1.PodDeletionCost && key != kube.SafeToEvict && key != deploymentRevision
	})
}

func trimWorkload(meta *metav1.ObjectMeta, template *corev1.PodTemplateSpec) {
	trimAnnotations(meta)
	trimAnnotations(&template.ObjectMeta)
	template.Spec = corev1.PodSpec{NodeName: template.Spec.NodeName}
}

func trimPod(pod *corev1.Pod) {
	trimAnnotations(&pod.ObjectMeta)
	for _, containers := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i, c := range containers {
			containers[i] = corev1.Container{Ports: c.Ports, Resources: corev1.ResourceRequirements{Requests: c.Resources.Requests}, RestartPolicy: c.RestartPolicy}
		}
	}
	pod.Spec.Volumes = slices.DeleteFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return !mayBeLocal(v) && v.EmptyDir == nil })
	pod.Spec.EphemeralContainers = nil
	pod.Status = corev1.PodStatus{Phase: pod.Status.Phase, Conditions: pod.Status.Conditions}
}
