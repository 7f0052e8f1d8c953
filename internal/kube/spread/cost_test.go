package spread

import (
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const twelve = "a1:2 a2:2 b1:2 b2:2 c1:2 c2:2"

// skew is the largest difference between two zones, or between two nodes.
func (w *world) skew() int {
	zones, nodes := map[byte]int{}, map[string]int{}
	for _, node := range w.nodes {
		zones[node.Name[0]], nodes[node.Name] = 0, 0
	}
	for _, pod := range w.pods {
		zones[pod.Spec.NodeName[0]]++
		nodes[pod.Spec.NodeName]++
	}
	width := func(counts []int) int { return slices.Max(counts) - slices.Min(counts) }
	return max(width(slices.Collect(maps.Values(zones))), width(slices.Collect(maps.Values(nodes))))
}

func TestEveryScaleDownStaysEvenAndNeedsNoWrite(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for jump := 1; jump < 12; jump++ {
		w := newWorld(twelve)
		w.price()
		for count := 12 - jump; count > 0; count -= jump {
			w.scaleTo(count, random)
			if w.skew() > 1 {
				t.Errorf("in jumps of %d: %s", jump, w.layout())
			}
			if n := w.price(); n > 0 {
				t.Errorf("at %s, %d costs are written again", w.layout(), n)
			}
		}
	}
}

func TestScaleDownKeepsBothHosts(t *testing.T) {
	w := newWorld("a1:3 a2:2") // Kubernetes ranks once, and takes all three from a1
	w.price()
	w.scaleTo(2, rand.New(rand.NewPCG(1, 1)))
	if w.layout() != "a1:1 a2:1" {
		t.Error(w.layout())
	}
}

func TestCostsAllowForThePodsThatGoFirst(t *testing.T) {
	for name, mark := range map[string]func(*corev1.Pod){
		"unready":     func(pod *corev1.Pod) { pod.Status.Conditions = nil },
		"volunteered": func(pod *corev1.Pod) { pod.Annotations[corev1.PodDeletionCost] = "-1" },
	} {
		for i := range 12 {
			w := newWorld(twelve)
			w.price()
			pod := w.pods[i]
			mark(pod)
			w.price()
			for count := 11; count > 0; count-- {
				w.scaleTo(count, rand.New(rand.NewPCG(1, 1)))
				if w.skew() > 1 || slices.Contains(w.pods, pod) {
					t.Fatalf("with %s %s: %s", pod.Name, name, w.layout())
				}
			}
		}
	}
}

func TestCostsSpreadPodsThatHaveNotStarted(t *testing.T) {
	w := newWorld(twelve)
	w.each(func(pod *corev1.Pod) { pod.Status = corev1.PodStatus{Phase: corev1.PodPending} })
	w.price()
	w.scaleTo(3, rand.New(rand.NewPCG(1, 1)))
	if w.skew() > 1 {
		t.Error(w.layout())
	}
}

// Whatever has happened, the dearest pods are as even over zones as any could be.
func TestCostsAfterRandomHistories(t *testing.T) {
	for seed := range uint64(40) {
		random, w := rand.New(rand.NewPCG(seed, 1)), newWorld("a1 a2 a3 b1 b2 c1")
		for range 40 {
			if len(w.pods) > 0 && random.IntN(3) == 0 {
				w.remove(w.pods[random.IntN(len(w.pods))])
			} else {
				w.add("web", w.nodes[random.IntN(len(w.nodes))].Name)
			}
			w.price()
			if w.price() > 0 {
				t.Fatalf("seed %d: the costs do not come to rest", seed)
			}
			left, kept := map[byte]int{}, map[byte]int{}
			w.each(func(pod *corev1.Pod) { left[pod.Spec.NodeName[0]]++ })
			for _, pod := range slices.SortedFunc(slices.Values(w.pods), func(a, b *corev1.Pod) int { return costOf(b) - costOf(a) }) {
				zone := pod.Spec.NodeName[0]
				for other := range left {
					if left[other] > 0 && kept[other] < kept[zone] {
						t.Fatalf("seed %d, %s: %s is kept before a pod of zone %c", seed, w.layout(), pod.Name, other)
					}
				}
				kept[zone]++
				left[zone]--
			}
		}
	}
}

func TestOneNewPodIsOneWrite(t *testing.T) {
	w := newWorld(twelve)
	w.price()
	for _, node := range []string{"a1", "b1", "c1", "a2", "b2", "c2"} {
		w.add("web", node)
		if w.price() != 1 {
			t.Errorf("a pod on %s has changed the costs of others", node)
		}
	}
}

func TestEachReplicaSetOfARolloutHasItsOwnOrder(t *testing.T) {
	w := newWorld("a1:2 b1:1")
	w.replicaSets = append(w.replicaSets, &appsv1.ReplicaSet{ObjectMeta: metav1.ObjectMeta{UID: "next-set", OwnerReferences: ownedBy("Deployment", "web")}})
	for range 5 {
		w.add("next", "b1")
	}
	w.price()
	if old := w.pods[:3]; costOf(old[2]) < min(costOf(old[0]), costOf(old[1])) || costOf(w.pods[3]) == 0 {
		t.Error("the new pods in zone b have made the old one there go first, or have no cost")
	}
}

func TestRisingKeepsWhatItCan(t *testing.T) {
	const most = math.MaxInt32
	for _, c := range []struct {
		have    []int
		changes int
	}{
		{nil, 0}, {[]int{10, 20, 30}, 0}, {[]int{0, 10, 0, 20, 0}, 3}, {[]int{40, 10, 20, 30}, 1}, {[]int{10, 10, 20}, 1},
		{[]int{10, 0, 11}, 3}, {[]int{0, 1}, 2}, {[]int{most}, 0}, {[]int{most - 2, 0}, 1}, {[]int{most, 0}, 2},
	} {
		changes, last, got := 0, 0, rising(c.have)
		for i, cost := range got {
			if cost <= last || cost > most {
				t.Errorf("%v gives %v", c.have, got)
			}
			last = cost
			if cost != c.have[i] {
				changes++
			}
		}
		if changes != c.changes {
			t.Errorf("%v gives %v; want %d changes", c.have, got, c.changes)
		}
	}
}

func TestAnnotationAsPeopleWriteIt(t *testing.T) {
	for value, want := range map[string]string{
		"zone,kubernetes.io/hostname":       "zone|kubernetes.io/hostname",
		" zone ,\tkubernetes.io/hostname\n": "zone|kubernetes.io/hostname",
		"node\r\n":                          "node",
		"zone kubernetes.io/hostname":       "is not a node label key",
		"zone,":                             `"" is not a node label key`,
		"":                                  `"" is not a node label key`,
		"[zone]":                            "is not a node label key",
		"zone,zone":                         "has zone twice",
		"a,b,c,d,e,f,g,h,i":                 "more than 8 keys",
	} {
		keys, err := parseKeys(value)
		if err == nil && strings.Join(keys, "|") != want || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %q, %v; want %s", value, keys, err, want)
		}
	}
}

func TestOptingInAndOut(t *testing.T) {
	w := newWorld("a1:2")
	w.price()
	web := w.deployments[0]
	web.Annotations, web.Spec.Template.Annotations = nil, web.Annotations
	if c := sortOut(w.objects); len(c.workloads) != 1 || len(c.released) != 0 {
		t.Error("an annotation on the template does not count")
	}
	web.Spec.Template.Annotations = nil
	if c := sortOut(w.objects); len(c.workloads) != 0 || len(c.released) != 2 {
		t.Error("the copy of the annotation on the ReplicaSet keeps the workload in")
	}
	w.deployments = nil
	if c := sortOut(w.objects); len(c.workloads)+len(c.released) != 0 {
		t.Error("pods are touched before their Deployment is known")
	}
	w.replicaSets[0].OwnerReferences = ownedBy("Rollout", "other")
	if c := sortOut(w.objects); len(c.workloads) != 1 || w.price() != 0 {
		t.Error("a ReplicaSet of another controller cannot opt in")
	}
}
