package spread

import (
	"encoding/json"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"drover/internal/kube"
)

func TestSkewEndsInTheFewestMoves(t *testing.T) {
	for _, c := range []struct {
		before, after string
		moves         int
	}{
		{"a1:3 b1:3 c1:0", "a1:2 b1:2 c1:2", 2}, // a node has returned
		{"a1:3 b1:2 c1:0", "a1:2 b1:2 c1:1", 1}, // a rollout has left skew
		{"a1:7 b1:0 c1:0", "a1:3 b1:2 c1:2", 4},
		{"a1:2 a2:0 b1:1 b2:1", "a1:1 a2:1 b1:1 b2:1", 1},
		{"a1:1 a2:1 a3:0 b1:3", "a1:1 a2:1 a3:1 b1:2", 1},
		{"a1:1 a2:1 a3:0 b1:2", "a1:1 a2:1 a3:0 b1:2", 0}, // zones come before hosts
		{"a1:2 b1:1", "a1:2 b1:1", 0},
		{"a1:1 b1:0", "a1:1 b1:0", 0},
	} {
		w := newWorld(c.before)
		w.cycles(100, obliging)
		if w.layout() != c.after || w.evictions != c.moves || w.obstacle != "" || len(w.rebalancer.attempts) > 0 {
			t.Errorf("%s becomes %s in %d moves (%q); want %s in %d", c.before, w.layout(), w.evictions, w.obstacle, c.after, c.moves)
		}
	}
}

func TestNothingIsEvictedWhereNoBetterNodeFits(t *testing.T) {
	selects := func(app string) *metav1.LabelSelector {
		return &metav1.LabelSelector{MatchLabels: map[string]string{"app": app}}
	}
	shuns := func(app, key string) *corev1.Affinity {
		return &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{TopologyKey: key, LabelSelector: selects(app)}},
		}}
	}
	wants := func(name corev1.ResourceName, amount string) func(*corev1.Pod) {
		return func(pod *corev1.Pod) {
			pod.Spec.Containers[0].Resources.Requests = corev1.ResourceList{name: resource.MustParse(amount)}
		}
	}
	constrained := func(app string) func(*corev1.Pod) {
		return func(pod *corev1.Pod) {
			pod.Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{
				{TopologyKey: "zone", MaxSkew: 1, WhenUnsatisfiable: corev1.DoNotSchedule, LabelSelector: selects(app)},
			}
		}
	}
	port := func(pod *corev1.Pod) { pod.Spec.Containers[0].Ports = []corev1.ContainerPort{{HostPort: 80}} }
	taint := func(w *world, key string) {
		w.node("b1").Spec.Taints = []corev1.Taint{{Key: key, Effect: corev1.TaintEffectNoSchedule}}
	}
	const moves, silent = "moves", "silent"
	emptyDir := []corev1.Volume{{VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}}}
	for _, c := range []struct {
		name, want string
		arrange    func(*world)
	}{
		{"cordoned", "b1 is cordoned", func(w *world) { w.node("b1").Spec.Unschedulable = true }},
		{"down", "b1 is not ready", func(w *world) { w.node("b1").Status.Conditions[0].Status = corev1.ConditionUnknown }},
		{"too small", "b1 has too little cpu", func(w *world) { w.each(wants("cpu", "1")); wants("cpu", "3001m")(w.add("other", "b1")) }},
		{"just large enough", moves, func(w *world) { w.each(wants("cpu", "1")); wants("cpu", "3")(w.add("other", "b1")) }},
		{"no device", "b1 has too little example.com/gpu", func(w *world) { w.each(wants("example.com/gpu", "1")) }},
		{"full", "b1 has as many pods", func(w *world) { w.node("b1").Status.Allocatable["pods"] = resource.MustParse("0") }},
		{"port", "b1 has host port 80", func(w *world) { w.each(port); port(w.add("other", "b1")) }},
		{"no zone", "b1 has no label zone", func(w *world) { delete(w.node("b1").Labels, "zone") }},
		{"under pressure", "b1 has the taint", func(w *world) { taint(w, corev1.TaintNodeDiskPressure) }},
		{"kept for others", silent, func(w *world) { taint(w, "dedicated") }},
		{"tolerated", moves, func(w *world) {
			taint(w, "dedicated")
			w.each(func(pod *corev1.Pod) {
				pod.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
			})
		}},
		{"not selected", silent, func(w *world) {
			w.each(func(pod *corev1.Pod) { pod.Spec.NodeSelector = map[string]string{"zone": "a"} })
		}},
		{"less preferred", "b1 is less preferred", func(w *world) {
			term := corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{{Key: "zone", Operator: "In", Values: []string{"a"}}}}
			w.each(func(pod *corev1.Pod) {
				pod.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{
					PreferredDuringSchedulingIgnoredDuringExecution: []corev1.PreferredSchedulingTerm{{Weight: 1, Preference: term}},
				}}
			})
		}},
		{"shuns", "pod anti-affinity", func(w *world) {
			w.each(func(pod *corev1.Pod) { pod.Spec.Affinity = shuns("other", "zone") })
			w.add("other", "b1")
		}},
		{"is shunned", "pod anti-affinity", func(w *world) { w.add("other", "b1").Spec.Affinity = shuns("web", "zone") }},
		{"is shunned in another namespace", moves, func(w *world) {
			other := w.add("other", "b1")
			other.Namespace, other.Spec.Affinity = "elsewhere", shuns("web", "zone")
		}},
		{"shuns its own kind", moves, func(w *world) {
			w.each(func(pod *corev1.Pod) { pod.Spec.Affinity = shuns("web", corev1.LabelHostname) })
		}},
		{"needs company", "by pod affinity", func(w *world) {
			terms := shuns("other", "zone").PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution
			w.each(func(pod *corev1.Pod) {
				pod.Spec.Affinity = &corev1.Affinity{PodAffinity: &corev1.PodAffinity{RequiredDuringSchedulingIgnoredDuringExecution: terms}}
			})
			w.add("other", "a1")
		}},
		{"its constraint agrees", moves, func(w *world) { w.each(constrained("web")) }},
		{"its constraint counts others", "spread constraint on zone", func(w *world) {
			w.each(constrained("other"))
			w.add("other", "b1")
			w.add("other", "b1")
		}},
		{"has a claim", "volumes that may not follow", func(w *world) {
			w.pods[0].Spec.Volumes = []corev1.Volume{{VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{}}}}
		}},
		{"has an emptyDir", "would lose an emptyDir", func(w *world) { w.pods[1].Spec.Volumes = emptyDir }},
		{"can do without its emptyDir", moves, func(w *world) {
			w.each(func(pod *corev1.Pod) { pod.Spec.Volumes, pod.Annotations[kube.EvictEmptyDir] = emptyDir, "true" })
		}},
		{"not safe", "not safe to evict", func(w *world) { w.pods[0].Annotations[kube.SafeToEvict] = "false" }},
		{"other scheduler", "scheduler of their own", func(w *world) { w.pods[0].Spec.SchedulerName = "volcano" }},
		{"costs only", silent, func(w *world) { w.deployments[0].Annotations[RebalanceAnnotation] = "false" }},
		{"a mistyped refusal", silent, func(w *world) { w.deployments[0].Annotations[RebalanceAnnotation] = "off" }},
		{"paused", silent, func(w *world) { w.deployments[0].Spec.Paused = true }},
		{"in a rollout", silent, func(w *world) { w.deployments[0].Status = appsv1.DeploymentStatus{Replicas: 2, UpdatedReplicas: 1} }},
		{"scaling", silent, func(w *world) { w.resize("web", 1) }},
		{"a pod is unready", silent, func(w *world) { w.pods[0].Status.Conditions = nil }},
		{"a pod's node is down", silent, func(w *world) { w.node("a1").Status.Conditions = nil }},
		{"an old pod never ends", moves, func(w *world) { w.add("web", "gone").DeletionTimestamp = &metav1.Time{}; w.resize("web", -1) }},
	} {
		w := newWorld("a1:1 a2:1 b1:0")
		c.arrange(w)
		for _, pod := range w.pods {
			trimPod(pod)
		}
		w.cycles(100, obliging)
		ok := w.evictions == 0 && strings.Contains(w.obstacle, c.want)
		if c.want == moves || c.want == silent {
			ok = w.obstacle == "" && w.evictions == map[string]int{moves: 1}[c.want]
		}
		if !ok {
			t.Errorf("%s: %d evictions, and %q; want %q", c.name, w.evictions, w.obstacle, c.want)
		}
	}
}

func TestALesserMoveIsMadeWhereTheBestDoesNotFit(t *testing.T) {
	w := newWorld("a1:4 a2:0 b1:0")
	w.node("b1").Spec.Unschedulable = true
	w.cycles(100, obliging)
	if w.layout() != "a1:2 a2:2 b1:0" || !strings.Contains(w.obstacle, "b1 is cordoned") {
		t.Errorf("%s: %s", w.layout(), w.obstacle)
	}
}

func TestOnePodMovesAtATimeInTheWholeCluster(t *testing.T) {
	w := newWorld("a1:4 b1:0")
	w.deploy("other")
	w.add("other", "a1")
	w.add("other", "a1")
	w.round(0)
	first := w.round(settle)
	if first == nil || w.round(3*settle) != nil {
		t.Fatal("want one move, and no other while the mirror still shows its pod")
	}
	w.replace(first, "b1").Status.Conditions = nil
	if w.round(3*settle) != nil {
		t.Fatal("a pod moves before the last is ready")
	}
	w.cycles(100, obliging)
	if w.evictions != 2 || w.layout() != "a1:3 b1:1" {
		t.Errorf("%d evictions and %s; want only the other workload to go on", w.evictions, w.layout())
	}
}

func TestAFlappingNodeGetsNothingUntilItIsStable(t *testing.T) {
	w := newWorld("a1:2 b1:0")
	ready := &w.node("b1").Status.Conditions[0].Status
	for up := 1; up < 10; up++ { // soon for longer than settle
		*ready = corev1.ConditionTrue
		for range up * 4 {
			w.round(time.Second)
		}
		*ready = corev1.ConditionFalse
		w.round(time.Second)
	}
	if w.evictions > 0 {
		t.Fatal("a pod was evicted for a flapping node")
	}
	*ready = corev1.ConditionTrue
	w.cycles(int(maxFlapWait/settle)+2, obliging)
	if w.layout() != "a1:1 b1:1" {
		t.Errorf("once it is stable: %s: %s", w.layout(), w.obstacle)
	}
}

func TestEvictionsStopIfTheSchedulerDisagrees(t *testing.T) {
	w := newWorld("a1:2 b1:0 c1:0")
	w.cycles(1000, stubborn)
	if w.evictions != maxTries || !strings.Contains(w.obstacle, "no better place") {
		t.Fatalf("%d evictions, and %q", w.evictions, w.obstacle)
	}
	memo, err := json.Marshal(w.rebalancer.attempts)
	if w.rebalancer = newRebalancer(settle); err != nil || json.Unmarshal(memo, &w.rebalancer.attempts) != nil {
		t.Fatalf("the memo %s: %v", memo, err)
	}
	w.cycles(1000, stubborn)
	if w.evictions != maxTries {
		t.Fatalf("a successor has gone on to %d evictions", w.evictions)
	}
	w.node("c1").Spec.Unschedulable = true
	w.cycles(100, obliging)
	if w.layout() != "a1:1 b1:1 c1:0" || len(w.rebalancer.attempts) > 0 {
		t.Errorf("after a change: %s: %s", w.layout(), w.obstacle)
	}
}

func TestARestlessClusterDoesNotRenewTheTries(t *testing.T) {
	w := newWorld("a1:2 b1:0 c1:0")
	for range 24 * 6 { // a day
		w.node("c1").Spec.Unschedulable = !w.node("c1").Spec.Unschedulable
		w.cycles(int(10*time.Minute/settle), stubborn)
	}
	if w.evictions > 15 {
		t.Errorf("%d evictions in a day", w.evictions)
	}
}

func TestEvictionsEndWhateverTheSchedulerDoes(t *testing.T) {
	for seed := range uint64(40) {
		random, w := rand.New(rand.NewPCG(seed, 1)), newWorld("a1 a2 a3 b1 b2 c1")
		anywhere := func(*move) string { return w.nodes[random.IntN(len(w.nodes))].Name }
		for range 2 + random.IntN(10) {
			w.add("web", anywhere(nil))
		}
		w.cycles(200, anywhere)
		before := w.evictions
		for range 5 {
			w.now = w.now.Add(maxMissWait)
			w.cycles(2, anywhere)
		}
		if w.evictions != before {
			t.Fatalf("seed %d: evictions go on after %d, at %s", seed, before, w.layout())
		}
	}
}

func TestARefusedEvictionIsNoTryAndHoldsUpNobody(t *testing.T) {
	w := newWorld("a1:2 b1:0")
	w.deploy("other")
	w.add("other", "a1")
	w.add("other", "a1")
	asked := 0
	for range 600 {
		w.now = w.now.Add(time.Second)
		switch m, _ := w.rebalancer.next(w.now, sortOut(w.objects)); {
		case m == nil:
		case m.workload.ref.Name == "web":
			asked++
			w.rebalancer.begin(w.now, sortOut(w.objects), m)()
			w.rebalancer.refuse(w.now, m, "no")
		default:
			w.replace(m, m.to)
		}
	}
	if last := w.pods[len(w.pods)-1]; asked <= maxTries || asked > 15 || last.Spec.NodeName != "b1" {
		t.Errorf("asked %d times in ten minutes, and the other workload's pod is on %s", asked, last.Spec.NodeName)
	}
}

func TestNothingMovesOnOldNews(t *testing.T) {
	w := newWorld("a1:2 b1:0")
	w.round(0)
	w.rebalancer.forgetCalm()
	if w.round(time.Hour) != nil || w.round(settle) == nil {
		t.Error("want a move only once the API has been back for a while")
	}
}

func TestStatefulSetsAreRebalancedAndGetNoCosts(t *testing.T) {
	w := newWorld("a1:2 b1:0")
	meta := w.replicaSets[0].ObjectMeta
	w.deployments, w.replicaSets = nil, nil
	w.statefulSets = []*appsv1.StatefulSet{{ObjectMeta: meta, Spec: appsv1.StatefulSetSpec{Replicas: new(int32(2))}}}
	w.cycles(10, obliging)
	if w.price() != 0 || w.layout() != "a1:1 b1:1" {
		t.Error(w.layout())
	}
}
