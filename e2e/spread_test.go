package e2e

import (
	"encoding/json"
	"flag"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"drover/internal/kube/audit"
)

var spreadTrials = flag.Int("spread-trials", 0, "how often to scale a Deployment from 12 pods to 3, one second after they are ready")

const byZone = "zone,kubernetes.io/hostname"

// The subtests share a control plane, as its start is most of the cost.
func TestSpreadInKubernetes(t *testing.T) {
	z := startZoned(t)
	z.run("Audit", testAudit)
	z.run("ScaleDown", testScaleDown)
	z.run("ReturningNode", testReturningNode)
	z.run("NoCircles", testNoCircles)
	z.run("OtherWriters", testOtherWriters)
	z.run("Daemon", testSpreadInDaemon)
}

func testAudit(z zoned) {
	t, kubeconfig := z.t, z.account("drover-audit").Kubeconfig
	z.deploy("piled", 2, "", corev1.PodSpec{NodeSelector: map[string]string{"zone": "a", "row": "1"}})
	z.deploy("safe", 3, "", corev1.PodSpec{NodeSelector: map[string]string{"row": "2"}})
	z.do(http.MethodPost, statefulSetsPath, json.RawMessage(`{"metadata": {"name": "db"}, "spec": {
		"replicas": 3, "podManagementPolicy": "Parallel", "selector": {"matchLabels": {"app": "db"}}, "template": {"metadata": {"labels": {"app": "db"}}, "spec": {
		"containers": [{"name": "main", "image": "main"}], "affinity": {
		"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [{"matchExpressions": [
			{"key": "kubernetes.io/hostname", "operator": "In", "values": ["b1", "b2", "c1"]}]}]}},
		"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [
			{"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "db"}}}]}}}}}}`))
	z.ready("piled", 2)
	z.ready("safe", 3)
	z.ready("db", 3)
	run := func(wantStatus int, args ...string) string {
		t.Helper()
		line := []string{"-c", `"$0" "$@" 2>&1; echo $?`, binary(), "kube", "audit", "--kubeconfig", kubeconfig}
		text := strings.TrimSpace(z.client.Run("sh", append(line, args...)...))
		printed, ok := strings.CutSuffix(text, fmt.Sprint("\n", wantStatus))
		if !ok {
			t.Errorf("kube audit %v: want exit status %d after:\n%s", args, wantStatus, text)
		}
		return printed
	}
	const want = `NAMESPACE  KIND         NAME   WITH     LOSES
default    StatefulSet  db     zone b   majority: 2 of 3
default    Deployment   piled  node a1  all: 2 of 2
default    Deployment   piled  zone a   all: 2 of 2

workloads at risk: 2 of 3`
	if got := run(1); got != want {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
	run(0, "--selector=app=safe")
	run(0, "--namespace=kube-system")
	run(2, "--fail-on=some")
	if said := run(1, "--zone-label=rack"); !strings.Contains(said, `no node has the label "rack"`) {
		t.Errorf("an unknown label gives: %s", said)
	}
	z.patch(deploymentsPath+"piled", `{"metadata": {"annotations": {"drover/audit": "ignore"}}}`)
	var report audit.Report
	must(t, json.Unmarshal([]byte(run(0, "--json", "--fail-on=all")), &report))
	risks := []audit.Risk{{Domain: "zone", Label: "zone", Name: "b", Pods: 2, Loses: audit.Majority}}
	if report.AtRisk != 1 || len(report.Workloads) != 2 || !slices.Equal(report.Workloads[0].Risks, risks) {
		t.Errorf("without piled, the report is %+v", report)
	}
}

// scaleDown takes a Deployment that opts in, and one that does not, from 12 pods
// to 3. It returns the zones of each.
func (z zoned) scaleDown(name string, blind bool) (with, without string) {
	z.t.Helper()
	plain := name + "-plain"
	z.deploy(name, 12, byZone, corev1.PodSpec{})
	z.deploy(plain, 12, "", corev1.PodSpec{})
	z.ready(plain, 12)
	before := z.ready(name, 12)
	if blind {
		time.Sleep(time.Second)
	} else { // a busy machine may take longer
		z.await("the costs of "+name, func() bool { return z.pods(name).dearest(3).zones() == "1/1/1" })
	}
	_, err := z.admin.Kubectl(z.t.Context(), "scale", "deployment", name, plain, "--replicas=3")
	must(z.t, err)
	after, control := z.ready(name, 3), z.ready(plain, 3)
	if after.among(before) != 3 || z.told(name, "SpreadEvicted") > 0 {
		z.t.Errorf("%s: a pod was replaced", name)
	}
	if control.dearest(3) != nil {
		z.t.Errorf("%s has deletion costs, and did not opt in", plain)
	}
	z.clear()
	return after.zones(), control.zones()
}

func testScaleDown(z zoned) {
	z.controller()
	z.await("an active controller", func() bool { return z.active() != "" })
	trials, even := max(*spreadTrials, 2), map[string]int{}
	for trial := range trials {
		with, without := z.scaleDown(fmt.Sprint("web", trial), *spreadTrials > 0)
		z.t.Logf("trial %d: %s with drover, %s without", trial+1, with, without)
		even["with "+with]++
		even["without "+without]++
	}
	z.t.Logf("one pod a zone in %d trials: %d times with drover, %d times without", trials, even["with 1/1/1"], even["without 1/1/1"])
	if even["with 1/1/1"] != trials {
		z.t.Error("a scale-down was uneven")
	}
}

func testReturningNode(z zoned) {
	z.controllerInPod()
	z.cordon("c1", true)
	z.deploy("back", 6, byZone, corev1.PodSpec{NodeSelector: map[string]string{"row": "1"}})
	const budgets = "/apis/policy/v1/namespaces/default/poddisruptionbudgets/"
	z.do(http.MethodPost, budgets, json.RawMessage(`{"metadata": {"name": "back"}, "spec": {"minAvailable": 6, "selector": {"matchLabels": {"app": "back"}}}}`))
	before := z.ready("back", 6)
	z.awaitEvent("back", "c1 is cordoned")
	z.cordon("c1", false)
	z.awaitEvent("back", "disruption budget")
	if now := z.pods("back"); now.among(before) != 6 || now.zones() != "3/3/0" {
		z.t.Fatalf("against the budget, the pods are %s, and %d are the same", now.zones(), now.among(before))
	}
	z.patch(budgets+"back", `{"spec": {"minAvailable": 5}}`)
	z.await("2/2/2", func() bool { return z.pods("back").zones() == "2/2/2" && z.told("back", "SpreadEvicted") >= 2 })
	time.Sleep(time.Second)
	if now := z.ready("back", 6); now.among(before) != 4 || z.told("back", "SpreadEvicted") != 2 {
		z.t.Errorf("%d evictions have left %d of the pods; want 2 and 4", z.told("back", "SpreadEvicted"), now.among(before))
	}
}

// The scheduler puts each evicted pod back, for a wish that drover does not weigh.
func testNoCircles(z zoned) {
	first := z.controller(eager)
	z.await("an active controller", func() bool { return z.active() != "" })
	second := z.controller(eager)
	z.deploy("clingy", 2, byZone, corev1.PodSpec{Affinity: &corev1.Affinity{PodAffinity: &corev1.PodAffinity{
		PreferredDuringSchedulingIgnoredDuringExecution: []corev1.WeightedPodAffinityTerm{{Weight: 100, PodAffinityTerm: corev1.PodAffinityTerm{
			TopologyKey: corev1.LabelHostname, LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": "clingy"}},
		}}},
	}}})
	const givenUp = "no better place for 3 evicted pods"
	z.awaitEvent("clingy", givenUp)
	before := z.ready("clingy", 2)
	if strings.Contains(second.Log(), "is now the active") {
		z.t.Error("two controllers were active")
	}
	must(z.t, first.Signal(syscall.SIGTERM))
	must(z.t, first.Wait(patiently(z.t)))
	z.await("the successor to know of the tries", func() bool { return strings.Contains(second.Log(), givenUp) })
	if evictions := z.told("clingy", "SpreadEvicted"); evictions != 3 || z.pods("clingy").among(before) != 2 {
		z.t.Errorf("%d evictions; want 3, and none by the successor", evictions)
	}
}

func testOtherWriters(z zoned) {
	t := z.t
	z.controller(eager)
	z.deploy("typo", 1, "zone kubernetes.io/hostname", corev1.PodSpec{})
	z.deploy("shared", 3, byZone, corev1.PodSpec{NodeSelector: map[string]string{"row": "2"}})
	z.awaitEvent("typo", "SpreadInvalid")
	z.ready("shared", 3)
	var pods podList
	z.await("costs", func() bool { pods = z.pods("shared").dearest(3); return pods != nil })
	cost := func(pod corev1.Pod) string {
		var now corev1.Pod
		must(t, z.admin.Get(t.Context(), podsPath+pod.Name, &now))
		return now.Annotations[corev1.PodDeletionCost]
	}
	write := func(pod corev1.Pod, cost string) {
		z.patch(podsPath+pod.Name, fmt.Sprintf(`{"metadata": {"annotations": {%q: %q}}}`, corev1.PodDeletionCost, cost))
	}
	write(pods[2], "-5")
	for range 3 {
		write(pods[0], "7")
		z.await("the cost to be put back", func() bool { return cost(pods[0]) != "7" })
	}
	write(pods[0], "7")
	z.awaitEvent("shared", "SpreadContested")

	account := z.account("drover-spread")
	for _, patch := range []string{`{"metadata": {"labels": {"app": "other"}}}`, `{"metadata": {"annotations": {"a": "b"}}}`, `{"spec": {"activeDeadlineSeconds": 1}}`} {
		z.await("the policy to refuse "+patch, func() bool {
			err := account.Do(t.Context(), http.MethodPatch, podsPath+pods[1].Name+"?dryRun=All", json.RawMessage(patch), nil)
			return err != nil && strings.Contains(err.Error(), "only a pod's deletion cost")
		})
	}

	z.patch(deploymentsPath+"shared", `{"metadata": {"annotations": {"drover/spread": null}}}`)
	z.await("drover's annotations to go, and the others to stay", func() bool {
		return !slices.ContainsFunc(z.pods("shared"), func(pod corev1.Pod) bool { return pod.Annotations["drover/deletion-cost"] != "" }) &&
			cost(pods[0]) == "7" && cost(pods[1]) == "" && cost(pods[2]) == "-5"
	})
}

func testSpreadInDaemon(z zoned) {
	z.authorizeDaemons()
	var active *node
	awaitActive := func(among []*node) {
		z.await("a node to hold the Lease", func() bool {
			i := slices.IndexFunc(among, func(n *node) bool { return n.Name == z.active() })
			if i >= 0 {
				active = among[i]
			}
			return i >= 0
		})
	}
	awaitActive(z.nodes)
	z.deploy("lost", 1, "rack", corev1.PodSpec{})
	z.warns(active, "kubernetes-uneven Deployment default/lost: drover/spread names the label rack")
	for _, n := range z.except(active) {
		if strings.Contains(n.log(), "is now the active spread") {
			z.t.Errorf("both %s and %s were active", n.Name, active.Name)
		}
	}
	old := active
	z.move(z.except(old)[0])
	z.admin = z.throughFront(z.plane.Client) // a connection that avoids the old one
	if *spreadTrials > 0 {                   // waiting for the Lease to run out is too long for every run
		old.PowerOff()
	} else {
		old.stop()
	}
	began := time.Now()
	awaitActive(z.except(old))
	z.t.Logf("%s took over from %s after %v", active.Name, old.Name, time.Since(began).Round(100*time.Millisecond))
	if *spreadTrials > 0 {
		z.plane.StopAPIServer()
		z.warns(active, "kubernetes-spread")
		must(z.t, z.plane.StartAPIServer(z.t.Context()))
		z.await("the API at the floating address", func() bool { return z.admin.Get(z.t.Context(), "/readyz", nil) == nil })
	}
	if with, _ := z.scaleDown("daemon", false); with != "1/1/1" {
		z.t.Errorf("the scale-down has left %s", with)
	}
}
