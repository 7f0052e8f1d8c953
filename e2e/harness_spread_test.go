package e2e

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"

	"drover/internal/kube"
	"drover/internal/lab"
	"drover/internal/lab/kubelab"
	"drover/internal/lab/labtest"
)

const (
	deploymentsPath  = "/apis/apps/v1/namespaces/default/deployments/"
	statefulSetsPath = "/apis/apps/v1/namespaces/default/statefulsets/"
	podsPath         = "/api/v1/namespaces/default/pods/"

	eager = "--settle=200ms"
)

// A zoned cluster is a real control plane behind a herd's floating address, with
// the nodes a1, a2, b1, b2, c1 and c2. The letter is the label zone, and the digit
// the label row.
type zoned struct {
	*herd
	t     *testing.T // shadows the herd's, for subtests
	plane *kubelab.Cluster
	admin *kubelab.Client // through the floating address
}

func startZoned(t *testing.T) zoned {
	h := prepare(t, plan{config: "addresses: {front: 198.51.100.100}"})
	z := zoned{herd: h, t: t, plane: kubelab.ForTest(t, h.AddHost("plane"), kubelab.Options{Controllers: true, Scheduler: true})}
	for _, n := range h.nodes {
		n.install(h.render(fmt.Sprintf(`
addresses: {front: 198.51.100.100}
balancers: {api: {listen: "front:6443", backends: ["%s"]}}
kubernetes: {kubeconfig: kubeconfig}
drain_timeout: 2s # a stop waits this long for the nodes' own watches
`, z.plane.Address)), secret)
	}
	h.start()
	t.Cleanup(z.plane.RunKubelets())
	for _, name := range []string{"a1", "a2", "b1", "b2", "c1", "c2"} {
		must(t, z.plane.AddNode(t.Context(), kubelab.Node(name, map[string]string{"zone": name[:1], "row": name[1:]})))
	}
	var manifests []string
	for _, name := range []string{"rbac-services", "rbac-spread", "rbac-audit"} {
		manifests = append(manifests, shipped(t, name))
	}
	must(t, z.plane.Apply(t.Context(), strings.Join(manifests, "---\n")))
	h.settle()
	z.admin = z.throughFront(z.plane.Client)
	labtest.Eventually(t, "the API at the floating address", func() bool { return z.admin.Get(t.Context(), "/readyz", nil) == nil })
	return z
}

func shipped(t *testing.T, name string) string {
	text, err := os.ReadFile("../packaging/kubernetes/" + name + ".yaml")
	must(t, err)
	return string(text)
}

// run is a subtest, after which its workloads go.
func (z zoned) run(name string, test func(zoned)) {
	z.t.Run(name, func(t *testing.T) {
		z.t = t
		defer z.clear()
		test(z)
	})
}

func (z zoned) clear() {
	for _, path := range []string{deploymentsPath, statefulSetsPath} {
		must(z.t, z.plane.Do(z.t.Context(), http.MethodDelete, path, nil, nil))
	}
}

func (z zoned) do(method, path string, in any) {
	z.t.Helper()
	must(z.t, z.admin.Do(z.t.Context(), method, path, in, nil))
}

func (z zoned) patch(path, patch string) {
	z.t.Helper()
	z.do(http.MethodPatch, path, json.RawMessage(patch))
}

// throughFront is the same user, on the client's host and through the floating address.
func (z zoned) throughFront(user *kubelab.Client) *kubelab.Client {
	file, err := clientcmd.LoadFromFile(user.Kubeconfig)
	must(z.t, err)
	for _, cluster := range file.Clusters {
		cluster.Server, cluster.TLSServerName = fmt.Sprintf("https://%s:6443", front), "kubernetes"
	}
	must(z.t, clientcmd.WriteToFile(*file, user.Kubeconfig+".front"))
	client, err := kubelab.Connect(z.client.Host, user.Kubeconfig+".front")
	must(z.t, err)
	return client
}

// account has only the rights that drover ships.
func (z zoned) account(name string) *kubelab.Client {
	user, err := z.plane.ServiceAccount(z.t.Context(), "kube-system", name)
	must(z.t, err)
	return z.throughFront(user)
}

// controller starts `drover kube run`, for the rest of the subtest.
func (z zoned) controller(flags ...string) *lab.Process {
	return z.launch(exec.Command(binary(), append([]string{"kube", "run", "--kubeconfig", z.account("drover-spread").Kubeconfig}, flags...)...))
}

// controllerInPod starts the shipped Deployment's command as a kubelet would:
// with no kubeconfig, and a service account in a /run of the host's own.
func (z zoned) controllerInPod() *lab.Process {
	var deployment appsv1.Deployment
	out, err := z.admin.Kubectl(z.t.Context(), "create", "--dry-run=server", "--validate=false", "--output=json", "--filename=../packaging/kubernetes/spread.yaml")
	must(z.t, err)
	must(z.t, json.Unmarshal([]byte(out), &deployment))
	pod := deployment.Spec.Template.Spec
	credentials := z.account(pod.ServiceAccountName).Config()
	cmd := exec.Command("sh", append([]string{"-ec", `mount -t tmpfs tmpfs /run; dir=/var/run/secrets/kubernetes.io/serviceaccount; mkdir -p $dir
printf %s "$TOKEN" >$dir/token; printf %s "$CA" >$dir/ca.crt; exec "$0" "$@"`, binary()}, append(pod.Containers[0].Args, eager)...)...)
	cmd.Env = []string{
		"PATH=" + os.Getenv("PATH"), "HOME=/run", "TOKEN=" + credentials.BearerToken, "CA=" + string(credentials.CAData),
		"KUBERNETES_SERVICE_HOST=" + z.plane.Address.Addr().String(), "KUBERNETES_SERVICE_PORT=6443",
	}
	return z.launch(cmd)
}

// launch gives a command a host, and so a log, of its own.
func (z zoned) launch(cmd *exec.Cmd) *lab.Process {
	host, err := z.Lab.Lab.AddHost(fmt.Sprint("host", len(z.Hosts())))
	must(z.t, err)
	p, err := host.Start(cmd)
	must(z.t, err)
	z.t.Cleanup(func() { _ = p.Signal(syscall.SIGTERM); <-p.Done() })
	return p
}

// authorizeDaemons gives the herd the kubeconfig that it waits for.
func (z zoned) authorizeDaemons() {
	kubeconfig, err := os.ReadFile(z.account("drover").Kubeconfig)
	must(z.t, err)
	for _, n := range z.nodes {
		must(z.t, os.WriteFile(filepath.Join(n.Dir(), "kubeconfig"), kubeconfig, 0o600))
	}
}

// active names the host whose controller holds the Lease.
func (z zoned) active() string {
	var lease coordinationv1.Lease
	if z.plane.Get(z.t.Context(), "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/drover-spread", &lease) != nil || lease.Spec.HolderIdentity == nil {
		return ""
	}
	host, _, _ := strings.Cut(*lease.Spec.HolderIdentity, "_")
	return host
}

func (z zoned) await(what string, ok func() bool) {
	z.t.Helper()
	labtest.Eventually(z.t, what, func() bool { time.Sleep(50 * time.Millisecond); return ok() })
}

// deploy makes a Deployment, which opts in unless spread is empty.
func (z zoned) deploy(name string, replicas int32, spread string, spec corev1.PodSpec) {
	z.t.Helper()
	labels := map[string]string{"app": name}
	spec.Containers = []corev1.Container{{Name: "main", Image: "main"}}
	if spec.NodeSelector != nil { // the default spreading misses a ReplicaSet that the scheduler has yet to see
		spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{
			{TopologyKey: "zone", MaxSkew: 1, WhenUnsatisfiable: corev1.ScheduleAnyway, LabelSelector: &metav1.LabelSelector{MatchLabels: labels}},
		}
	}
	d := appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels}, Spec: appsv1.DeploymentSpec{
		Replicas: &replicas, Selector: &metav1.LabelSelector{MatchLabels: labels},
		Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: spec},
	}}
	if spread != "" {
		d.Annotations = map[string]string{"drover/spread": spread}
	}
	z.do(http.MethodPost, deploymentsPath, d)
}

type podList []corev1.Pod

func (z zoned) pods(app string) podList {
	z.t.Helper()
	var list corev1.PodList
	must(z.t, z.admin.Get(z.t.Context(), podsPath+"?labelSelector=app%3D"+app, &list))
	return list.Items
}

// ready waits until a workload has just so many pods, all ready.
func (z zoned) ready(app string, count int) (pods podList) {
	z.t.Helper()
	z.await(fmt.Sprintf("%d ready pods of %s", count, app), func() bool {
		pods = z.pods(app)
		return len(pods) == count && !slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return !kube.PodReady(&pod) })
	})
	return pods
}

// zones is the number of pods in each zone, such as 2/1/0.
func (pods podList) zones() string {
	counts := map[string]int{}
	for _, pod := range pods {
		counts[strings.TrimRight(pod.Spec.NodeName, "12")]++
	}
	return fmt.Sprintf("%d/%d/%d", counts["a"], counts["b"], counts["c"])
}

// dearest are the n pods that cost most to delete, or nil unless all costs differ.
func (pods podList) dearest(n int) (dearest podList) {
	byCost := map[int]corev1.Pod{}
	for _, pod := range pods {
		if cost, err := strconv.Atoi(pod.Annotations[corev1.PodDeletionCost]); err == nil {
			byCost[cost] = pod
		}
	}
	if len(byCost) < max(n, len(pods)) {
		return nil
	}
	for _, cost := range slices.Sorted(maps.Keys(byCost))[len(pods)-n:] {
		dearest = append(dearest, byCost[cost])
	}
	return dearest
}

// among counts the pods that are also in others.
func (pods podList) among(others podList) int {
	return len(slices.DeleteFunc(slices.Clone(pods), func(pod corev1.Pod) bool {
		return !slices.ContainsFunc(others, func(other corev1.Pod) bool { return other.UID == pod.UID })
	}))
}

// told counts drover's events about a workload that have these words.
func (z zoned) told(name, words string) (count int) {
	z.t.Helper()
	var events corev1.EventList
	must(z.t, z.admin.Get(z.t.Context(), "/api/v1/events?fieldSelector=source%3Ddrover,involvedObject.name%3D"+name, &events))
	for _, event := range events.Items {
		if strings.Contains(event.Reason+": "+event.Message, words) {
			count++
		}
	}
	return count
}

func (z zoned) awaitEvent(name, words string) {
	z.t.Helper()
	z.await(fmt.Sprintf("an event about %s that says %q", name, words), func() bool { return z.told(name, words) > 0 })
}

func (z zoned) cordon(node string, cordoned bool) {
	z.t.Helper()
	z.patch("/api/v1/nodes/"+node, fmt.Sprintf(`{"spec": {"unschedulable": %t}}`, cordoned))
}
