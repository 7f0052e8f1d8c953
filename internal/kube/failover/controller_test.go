package failover

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"drover/internal/health"
	"drover/internal/kube"
	"drover/internal/lab/kubelab"
	"drover/internal/lab/labtest"
	"drover/internal/lease"
	"drover/internal/notice"
	"drover/internal/wakeup"
)

// rig is a real API server and controller manager, and workers whose kernels answer knocks.
// The test reports in the place of their kubelets.
type rig struct {
	*testing.T
	*kubelab.Cluster
	client *kube.Client
	hosts  map[string]*labtest.Host
	silent sync.Map // the nodes that do not report
	judge  *Controller
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func newRig(t *testing.T, nodes ...string) *rig {
	l := labtest.New(t)
	plane := l.AddHost("plane")
	r := &rig{T: t, Cluster: kubelab.ForTest(t, plane, kubelab.Options{Controllers: true}), hosts: map[string]*labtest.Host{}}
	var err error
	r.client, err = kube.New(r.Config())
	r.must(err)
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	for _, name := range nodes {
		r.hosts[name] = l.AddHost(name)
		node := kubelab.Node(name, nil, r.hosts[name].IP())
		node.Annotations = map[string]string{"volumes.kubernetes.io/controller-managed-attach-detach": "true"}
		node.Status.DaemonEndpoints.KubeletEndpoint.Port = 10250
		r.must(r.AddNode(t.Context(), node))
		running.Go(func() { r.keepReporting(name) })
	}
	for _, name := range []string{"a", "b"} {
		r.judge = New(r.client, Options{
			Node: name, Log: slog.New(slog.DiscardHandler), Event: func(_ notice.Kind, _, message string) { t.Log(message) },
			Members: func() Members { return Members{Heard: []string{"b", "a"}} },
			Knock: func(ctx context.Context, address string) (err error) {
				_ = plane.Host.Do(func() error { err = health.Knock(ctx, address); return nil })
				return err
			},
		})
		judge := r.judge
		running.Go(func() { judge.Run(t.Context()) })
	}
	return r
}

func (r *rig) keepReporting(name string) {
	report := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: corev1.NamespaceNodeLease, Name: name}}
	report.Spec.LeaseDurationSeconds = new(int32(4))
	for wakeup.Sleep(r.Context(), time.Second) {
		if _, silent := r.silent.Load(name); !silent {
			report.Spec.RenewTime = new(metav1.NowMicro())
			_ = r.client.Apply(r.Context(), report) // the next one may succeed
		}
	}
}

// run makes a ready pod of the Service web.
func (r *rig) run(name, node string, pod *corev1.Pod) {
	r.Helper()
	status := pod.Status
	pod.Name, pod.Spec.NodeName, pod.Spec.Containers = name, node, []corev1.Container{{Name: "app", Image: "app"}}
	metav1.SetMetaDataLabel(&pod.ObjectMeta, "app", "web")
	pod, err := r.client.Pods("default").Create(r.Context(), pod, metav1.CreateOptions{})
	r.must(err)
	status.Phase, status.PodIP = corev1.PodRunning, fmt.Sprint("10.244.0.", len(r.pods()))
	status.Conditions = append(status.Conditions, corev1.PodCondition{Type: corev1.PodReady, Status: corev1.ConditionTrue})
	pod.Status = status
	_, err = r.client.Pods("default").UpdateStatus(r.Context(), pod, metav1.UpdateOptions{})
	r.must(err)
}

func (r *rig) pods() map[string]*corev1.Pod {
	list, err := r.client.Pods("default").List(r.Context(), metav1.ListOptions{})
	r.must(err)
	pods := map[string]*corev1.Pod{}
	for _, pod := range list.Items {
		pods[pod.Name] = &pod
	}
	return pods
}

func (r *rig) down(name string) kube.Down {
	node, err := r.client.Nodes().Get(r.Context(), name, metav1.GetOptions{})
	r.must(err)
	return kube.DownOf(node)
}

// serving lists the nodes that have a ready endpoint of a Service.
func (r *rig) serving(service string) string {
	list, err := r.client.EndpointSlices("default").List(r.Context(), metav1.ListOptions{LabelSelector: discoveryv1.LabelServiceName + "=" + service})
	r.must(err)
	var nodes []string
	for _, slice := range list.Items {
		for _, e := range slice.Endpoints {
			if *e.Conditions.Ready {
				nodes = append(nodes, *e.NodeName)
			}
		}
	}
	slices.Sort(nodes)
	return strings.Join(slices.Compact(nodes), " ")
}

// attachment is that of the one volume, or nil.
func (r *rig) attachment() *storagev1.VolumeAttachment {
	var list storagev1.VolumeAttachmentList
	r.must(r.Get(r.Context(), "/apis/storage.k8s.io/v1/volumeattachments", &list))
	if len(list.Items) == 0 {
		return nil
	}
	return &list.Items[0]
}

// The slice of the Service "unkept" stands for one whose controller manager has died.
const objects = `
apiVersion: v1
kind: Service
metadata: {name: web}
spec: {selector: {app: web}, ports: [{port: 80}]}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: unkept
  labels: {kubernetes.io/service-name: unkept, endpointslice.kubernetes.io/managed-by: endpointslice-controller.k8s.io}
addressType: IPv4
endpoints:
  - {addresses: [10.244.1.1], nodeName: dead, conditions: {ready: true, serving: true}}
  - {addresses: [10.244.1.2], nodeName: up1, conditions: {ready: true, serving: true}}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: disk}
spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], csi: {driver: lab.example, volumeHandle: one}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data}
spec: {volumeName: disk, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
`

func TestADeadNodesPodsAreReplacedAndNoOthers(t *testing.T) {
	r := newRig(t, "dead", "away", "hidden", "up1", "up2", "up3")
	ctx := t.Context()
	r.must(r.Apply(ctx, objects))
	armed := leased(corev1.ConditionTrue)
	r.run("db", "dead", ownedBy("StatefulSet", optIn, armed, func(pod *corev1.Pod) {
		source := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "data"}}
		pod.Spec.Volumes = []corev1.Volume{{Name: "data", VolumeSource: source}}
	}))
	r.run("objecting", "dead", ownedBy("StatefulSet", optIn, armed))
	r.run("plain", "dead", ownedBy("StatefulSet"))
	for _, node := range []string{"dead", "away", "hidden", "up1"} {
		r.run(node, node, ownedBy("ReplicaSet"))
	}
	labtest.Eventually(t, "endpoints and an attachment", func() bool { return r.serving("web") == "away dead hidden up1" && r.attachment() != nil })
	r.must(r.Do(ctx, http.MethodPatch, "/apis/storage.k8s.io/v1/volumeattachments/"+r.attachment().Name+"/status", json.RawMessage(`{"status": {"attached": true}}`), nil))
	_, err := r.client.Nodes().Patch(ctx, "dead", types.MergePatchType, []byte(`{"status": {"volumesInUse": ["kubernetes.io/csi/lab.example^one"]}}`), metav1.PatchOptions{}, "status")
	r.must(err)
	labtest.Eventually(t, "the judge to know each node", func() bool {
		r.judge.mu.Lock()
		defer r.judge.mu.Unlock()
		known := 0
		for _, s := range r.judge.nodes {
			if s.evidence.everAnswered && !s.evidence.report.IsZero() {
				known++
			}
		}
		return known == len(r.hosts)
	})

	r.silent.Store("dead", true)
	r.silent.Store("away", true)
	cut := time.Now()
	for _, name := range []string{"dead", "away", "hidden"} {
		r.hosts[name].Unplug()
	}
	labtest.Eventually(t, "the silent nodes to be marked", func() bool {
		return r.down("dead") == kube.DownMachine && r.down("away") == kube.DownMachine && !kube.PodReady(r.pods()["away"])
	})
	r.hosts["away"].Plug()
	r.silent.Delete("away")
	labtest.Eventually(t, "only the dead node to be out", func() bool {
		serving := r.serving("web")
		return r.down("away") == "" && r.down("hidden") == "" && r.serving("unkept") == "up1" && !strings.Contains(serving, "dead")
	})

	// This pod's node takes its lease back once, which begins the wait anew.
	var objected time.Time
	labtest.Eventually(t, "an objection", func() bool {
		pod := r.pods()["objecting"]
		if kube.PodCondition(pod, kube.PodLeased).Status != corev1.ConditionFalse {
			return false
		}
		objected = time.Now()
		err := r.client.SetPodConditions(ctx, pod, nil, corev1.PodCondition{Type: kube.PodLeased, Status: corev1.ConditionTrue})
		if !apierrors.IsConflict(err) {
			r.must(err)
		}
		return err == nil
	})
	labtest.Eventually(t, "the pods to be replaced", func() bool {
		pods := r.pods()
		if pods["db"] == nil && time.Since(cut) < lease.Wait(kube.PodLease) || pods["objecting"] == nil && time.Since(objected) < lease.Wait(kube.PodLease) {
			t.Fatal("a pod was deleted while its lease could last")
		}
		return pods["db"] == nil && pods["objecting"] == nil && pods["dead"].DeletionTimestamp != nil
	})
	labtest.Eventually(t, "the volume to be detached", func() bool { return r.attachment() == nil })
	labtest.Eventually(t, "a word on the pod that is left", func() bool {
		events, err := r.client.Events("default").List(ctx, metav1.ListOptions{FieldSelector: "reason=LeftOnDeadNode"})
		return err == nil && len(events.Items) > 0 && strings.Contains(fmt.Sprint(r.judge.Trouble()), "default/plain is not replaced")
	})
	for _, name := range []string{"plain", "away", "hidden", "up1"} {
		if pod := r.pods()[name]; pod == nil || pod.DeletionTimestamp != nil {
			t.Errorf("the pod %s was deleted", name)
		}
	}

	r.hosts["dead"].Plug()
	r.silent.Delete("dead")
	labtest.Eventually(t, "the node to be cleaned", func() bool { return r.down("dead") == "" && r.judge.Trouble() == nil })
}
