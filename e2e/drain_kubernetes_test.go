package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"drover/internal/api"
	"drover/internal/kube"
	"drover/internal/lab/kubelab"
	"drover/internal/lab/labtest"
)

const drainedWorkloads = `
{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {replicas: 2, selector: {matchLabels: {app: web}},
 template: {metadata: {labels: {app: web}}, spec: {containers: [{name: c, image: none}]}}}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: pinned}, spec: {selector: {matchLabels: {app: pinned}},
 template: {metadata: {labels: {app: pinned}}, spec: {nodeName: n1, containers: [{name: c, image: none}]}}}}
---
{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: daemon}, spec: {selector: {matchLabels: {app: daemon}},
 template: {metadata: {labels: {app: daemon}}, spec: {containers: [{name: c, image: none}], volumes: [{name: v, emptyDir: {}}]}}}}
---
{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: all-of-web}, spec: {minAvailable: 2, selector: {matchLabels: {app: web}}}}
`

const drainedOnWorker = `
{apiVersion: v1, kind: Pod, metadata: {name: bare, labels: {app: bare}}, spec: {nodeName: w1, containers: [{name: c, image: none}]}}
---
{apiVersion: v1, kind: Pod, metadata: {name: static, labels: {app: static}, annotations: {kubernetes.io/config.mirror: x}},
 spec: {nodeName: w1, containers: [{name: c, image: none}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: cache}, spec: {selector: {matchLabels: {app: cache}},
 template: {metadata: {labels: {app: cache}}, spec: {nodeSelector: {kubernetes.io/hostname: w1}, containers: [{name: c, image: none}], volumes: [{name: v, emptyDir: {}}]}}}}
`

// The node n1 is drover's and Kubernetes', n2 only drover's, and w1 only Kubernetes'.
func TestADrainEvictsPodsBeforeReplicasStop(t *testing.T) {
	h := prepare(t, plan{size: 2, config: `
kubernetes: {kubeconfig: kubeconfig, spread: false}
services: {agent: {replicas: all, command: [sleep, "600"]}}`})
	b := &balanced{h, kubelab.ForTest(t, h.AddHost("plane"), kubelab.Options{Controllers: true, Scheduler: true})}
	t.Cleanup(b.kube.RunKubelets())
	n1, n2 := h.nodes[0], h.nodes[1]
	b.authorize()
	h.start()
	must(t, b.kube.AddNode(t.Context(), kubelab.Node("n1", nil, n1.IP())))
	must(t, b.kube.Apply(t.Context(), drainedWorkloads))
	b.awaitPodsOn("n1", "daemon pinned web web")
	must(t, b.kube.AddNode(t.Context(), kubelab.Node("w1", nil)))
	n2.awaitStatus("both replicas", func(s api.Status) bool { return len(s.Services) == 1 && s.Services[0].Ready == 2 })

	t.Log("without the rights, a drain is what it was")
	n2.cli("drain", "n1")
	b.expectNode("n1", false, "")
	n2.cli("resume", "n1")
	says(t, n2.refuses("drain", "w1"), "rbac-drain.yaml")
	says(t, n2.refuses("drain", "w2"), `no node is named "w2"`)
	must(t, b.kube.Apply(t.Context(), shipped(t, "rbac-drain")))
	labtest.Eventually(t, "the rights to count", func() bool { _, err := n1.drover.CLI("drain", "w1"); return err == nil })
	b.expectNode("w1", true, kube.DrainDone)
	n2.cli("resume", "w1")
	b.expectNode("w1", false, "")

	t.Log("a budget holds the drain up, also across a restart")
	says(t, n2.refuses("drain", "--timeout=1s", "n1"), "n1 is not drained yet")
	waits := func(s api.Status) bool {
		named := slices.ContainsFunc(s.Kubernetes.Drains, func(d api.KubernetesDrain) bool { return strings.Contains(d.Reason, "all-of-web") })
		return named && s.Nodes[0].Evicting && s.Nodes[0].State == api.NodeDraining
	}
	n2.awaitStatus("the budget's name", waits)
	says(t, n2.cli("status"), "The disruption budget all-of-web needs 2 healthy pods")
	h.awaitStore(1, 1)
	n1.kill()
	n1.start()
	n1.awaitStatus("the drain to wait again", waits)
	labtest.Consistently(t, aWhile, "its replica to run on", func() bool { return len(n2.status().ServicesOn("n1")) == 1 })
	b.expectNode("n1", true, kube.DrainEvicting)
	b.do(http.MethodPatch, "/apis/policy/v1/namespaces/default/poddisruptionbudgets/all-of-web", json.RawMessage(`{"spec": {"minAvailable": 1}}`))
	n2.awaitState(n1, api.NodeDrained)
	b.expectNode("n1", true, kube.DrainDone)
	b.awaitPodsOn("n1", "daemon pinned")
	b.awaitPodsOn("w1", "daemon web web")
	n2.cli("resume", "n1")
	b.expectNode("n1", false, "")

	t.Log("what an eviction would lose takes consent, and an operator's cordon stays")
	must(t, b.kube.Apply(t.Context(), drainedOnWorker))
	b.awaitPodsOn("w1", "bare cache daemon static web web")
	says(t, n2.refuses("drain", "w1"), "no controller would make default/bare again", "would lose the data in an emptyDir")
	says(t, n2.refuses("drain", "--delete-emptydir-data", "w1"), "default/bare")
	b.expectNode("w1", false, "")
	b.do(http.MethodPatch, "/api/v1/nodes/w1", json.RawMessage(`{"spec": {"unschedulable": true}}`))
	b.do(http.MethodPatch, "/apis/policy/v1/namespaces/default/poddisruptionbudgets/all-of-web", json.RawMessage(`{"spec": {"minAvailable": 2}}`))
	says(t, n2.cli("drain", "--force", "w1"), "w1 is drained")
	b.awaitPodsOn("w1", "daemon static")
	n2.cli("resume", "w1")
	b.expectNode("w1", true, "")

	t.Log("a resume reaches an API that is down later")
	b.do(http.MethodDelete, deploymentsPath+"web", nil)
	b.awaitPodsOn("n1", "daemon pinned")
	n2.cli("drain", "n1")
	b.kube.StopAPIServer()
	n2.cli("resume", "n1")
	must(t, b.kube.StartAPIServer(t.Context()))
	labtest.Eventually(t, "n1 to be uncordoned", func() bool { return !b.kubeNode("n1").Spec.Unschedulable })
}

func (b *balanced) kubeNode(name string) (node corev1.Node) {
	b.t.Helper()
	must(b.t, b.kube.Get(b.t.Context(), "/api/v1/nodes/"+name, &node))
	return node
}

func (b *balanced) expectNode(name string, cordoned bool, stage string) {
	b.t.Helper()
	if node := b.kubeNode(name); node.Spec.Unschedulable != cordoned || node.Labels[kube.DrainLabel] != stage {
		b.t.Fatalf("the Node %s has %+v and the labels %v", name, node.Spec, node.Labels)
	}
}

// awaitPodsOn waits until the ready pods of a node have these values of the label app.
func (b *balanced) awaitPodsOn(node, want string) {
	b.t.Helper()
	labtest.Eventually(b.t, fmt.Sprintf("%s to run %s", node, want), func() bool {
		var pods corev1.PodList
		must(b.t, b.kube.Get(b.t.Context(), "/api/v1/pods?fieldSelector=spec.nodeName="+node, &pods))
		var apps []string
		for _, pod := range pods.Items {
			if kube.PodReady(&pod) {
				apps = append(apps, pod.Labels["app"])
			}
		}
		return strings.Join(apps, " ") == want
	})
}
