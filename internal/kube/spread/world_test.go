package spread

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"drover/internal/kube"
)

const settle = DefaultSettle

// A world is API objects and a clock, with a Deployment "web" that has opted in.
// A node's zone is the first letter of its name.
type world struct {
	objects
	now        time.Time
	rebalancer *rebalancer
	serial     int
	evictions  int
	obstacle   string // as last reported
}

// newWorld takes nodes, each with its number of pods: "a1:2 b1:0".
func newWorld(layout string) *world {
	w := &world{now: time.Unix(1e9, 0), rebalancer: newRebalancer(settle)}
	w.deploy("web")
	for _, field := range strings.Fields(layout) {
		name, count, _ := strings.Cut(field, ":")
		w.nodes = append(w.nodes, &corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"zone": name[:1], corev1.LabelHostname: name}},
			Status: corev1.NodeStatus{
				Allocatable: corev1.ResourceList{"cpu": resource.MustParse("4"), "pods": resource.MustParse("110")},
				Conditions:  []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
			},
		})
		for n, _ := strconv.Atoi(count); n > 0; n-- {
			w.add("web", name)
		}
	}
	return w
}

func ownedBy(kind, uid string) []metav1.OwnerReference {
	return []metav1.OwnerReference{{Kind: kind, UID: types.UID(uid), Controller: new(true)}}
}

func (w *world) deploy(name string) {
	optIn := func() map[string]string { return map[string]string{Annotation: "zone," + corev1.LabelHostname} }
	w.deployments = append(w.deployments, &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name), Annotations: optIn()}, Spec: appsv1.DeploymentSpec{Replicas: new(int32(0))},
	})
	w.replicaSets = append(w.replicaSets, &appsv1.ReplicaSet{
		ObjectMeta: metav1.ObjectMeta{UID: types.UID(name + "-set"), Annotations: optIn(), OwnerReferences: ownedBy("Deployment", name)},
	})
}

func (w *world) resize(app string, by int32) {
	for _, d := range w.deployments {
		if d.Name == app {
			*d.Spec.Replicas += by
		}
	}
}

// add scales an app up by one ready pod.
func (w *world) add(app, node string) *corev1.Pod {
	w.serial++
	name := fmt.Sprintf("%s-%03d", app, w.serial)
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: "default", Name: name, UID: types.UID(name), OwnerReferences: ownedBy("ReplicaSet", app+"-set"),
			Labels: map[string]string{"app": app}, Annotations: map[string]string{},
		},
		Spec:   corev1.PodSpec{NodeName: node, Containers: []corev1.Container{{}}},
		Status: corev1.PodStatus{Phase: corev1.PodRunning, Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}},
	}
	w.pods = append(w.pods, pod)
	w.resize(app, 1)
	return pod
}

func (w *world) remove(pod *corev1.Pod) {
	w.pods = slices.DeleteFunc(w.pods, func(p *corev1.Pod) bool { return p == pod })
	w.resize(pod.Labels["app"], -1)
}

func (w *world) node(name string) *corev1.Node { return sortOut(w.objects).node[name] }

// each edits the pods of web.
func (w *world) each(edit func(*corev1.Pod)) {
	for _, pod := range w.pods {
		if pod.Labels["app"] == "web" {
			edit(pod)
		}
	}
}

// layout is the inverse of newWorld.
func (w *world) layout() string {
	var fields []string
	counts := map[string]int{}
	w.each(func(pod *corev1.Pod) { counts[pod.Spec.NodeName]++ })
	for _, node := range w.nodes {
		fields = append(fields, fmt.Sprint(node.Name, ":", counts[node.Name]))
	}
	return strings.Join(fields, " ")
}

// price writes the costs, and returns how many have changed.
func (w *world) price() int {
	c := sortOut(w.objects)
	prices := c.prices(c.workloads[0])
	for _, p := range prices {
		p.pod.Annotations[corev1.PodDeletionCost], p.pod.Annotations[ownCost] = strconv.Itoa(p.cost), strconv.Itoa(p.cost)
	}
	return len(prices)
}

// scaleTo removes pods as a ReplicaSet does: unready ones, then cheap ones, then any.
func (w *world) scaleTo(count int, random *rand.Rand) {
	pods := slices.Clone(w.pods)
	random.Shuffle(len(pods), func(i, j int) { pods[i], pods[j] = pods[j], pods[i] })
	ready := map[bool]int{true: 1}
	slices.SortStableFunc(pods, func(a, b *corev1.Pod) int {
		return cmp.Or(ready[kube.PodReady(a)]-ready[kube.PodReady(b)], costOf(a)-costOf(b))
	})
	for _, pod := range pods[:len(pods)-count] {
		w.remove(pod)
	}
}

// A scheduler names the node of an evicted pod's replacement.
type scheduler func(*move) string

func obliging(m *move) string { return m.to }
func stubborn(m *move) string { return m.pod.Spec.NodeName }

// round lets time pass, and begins the move that is due, if any.
func (w *world) round(after time.Duration) *move {
	w.now = w.now.Add(after)
	c := sortOut(w.objects)
	m, obstacles := w.rebalancer.next(w.now, c)
	if len(c.workloads) > 0 {
		w.obstacle = obstacles[c.workloads[0]]
	}
	if m != nil {
		w.rebalancer.begin(w.now, c, m)
		w.evictions++
	}
	return m
}

func (w *world) replace(m *move, node string) *corev1.Pod {
	w.remove(m.pod)
	pod := w.add(m.pod.Labels["app"], node)
	pod.Spec = *m.pod.Spec.DeepCopy()
	pod.Spec.NodeName = node
	return pod
}

// cycles runs rounds, each settle apart.
func (w *world) cycles(count int, schedule scheduler) {
	for range count {
		if m := w.round(settle); m != nil {
			w.replace(m, schedule(m))
		}
	}
}
