package e2e

import (
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"drover/internal/lab/kubelab"
	"drover/internal/lab/labtest"
)

// This follows docs/guides/etcd.md, in and out again, while another client of the store writes.
func TestKubernetesMovesIntoTheStoreAndOutAgain(t *testing.T) {
	kubelab.Need(t)
	labtest.Need(t, "etcdctl")
	h, ctx := prepare(t, plan{}), t.Context()
	h.start()
	n := h.nodes[0]
	kube := kubelab.ForTest(t, n.Host, kubelab.Options{})
	h.awaitStore(3, 0)
	kubectl := func(args string) string {
		t.Helper()
		out, err := kube.Kubectl(ctx, strings.Fields(args)...)
		must(t, err)
		return out
	}
	etcdctl := func(args ...string) {
		t.Helper()
		_, err := n.Host.Host.Run(exec.Command("etcdctl", args...))
		must(t, err)
	}
	const secretPath = "/api/v1/namespaces/default/secrets/old"
	const objects = "get secrets,namespaces,clusterroles -A -o jsonpath={.items[*].metadata.uid}"
	kubectl("create secret generic old --from-literal=password=hunter2")
	event := corev1.Event{InvolvedObject: corev1.ObjectReference{Namespace: "default"}}
	event.Name = "leased"
	must(t, kube.Do(ctx, http.MethodPost, "/api/v1/namespaces/default/events", &event, nil))
	var cached corev1.Secret
	must(t, kube.Get(ctx, secretPath, &cached))
	before := kubectl(objects)

	kube.StopAPIServer()
	snapshot := filepath.Join(n.Dir(), "etcd.db")
	etcdctl("snapshot", "save", snapshot)
	says(t, n.refuses("store", "import", "--yes", filepath.Join(kube.EtcdDir(), "member", "snap", "db")), "a running etcd is using it")
	kube.Close()
	store := h.outsider(n.credentials(), h.nodes[1:]...)
	other := store.write()
	other.flows()
	says(t, n.refuses("store", "import", snapshot), "--yes")
	says(t, n.cli("store", "import", "--yes", snapshot), "has the imported keys")
	other.noneLost()
	other.Stop()
	if status := h.awaitStore(3, 0); warned(status, "store-diverged", nil) {
		t.Errorf("a member had writes that the import lacks: %v", status.Warnings)
	}
	leased := store.do(clientv3.OpGet("/registry/events/default/leased")).Get().Kvs[0]
	if lease, err := store.TimeToLive(ctx, clientv3.LeaseID(leased.Lease)); err != nil || lease.TTL <= 0 {
		t.Errorf("the Event's lease is %+v, %v", lease, err)
	}

	pki := filepath.Join(n.Dir(), "store-pki")
	n.cli("store", "credentials", pki, "--prefix", "/registry/", "--prefix", "compact_rev_key")
	must(t, kube.StartAPIServerOn(ctx, "https://127.0.0.1:7644", "--etcd-compaction-interval=1s",
		"--etcd-cafile="+pki+"/ca.crt", "--etcd-certfile="+pki+"/client.crt", "--etcd-keyfile="+pki+"/client.key"))
	if after := kubectl(objects); after != before {
		t.Errorf("the objects were %s, and are %s", before, after)
	}
	cached.Data["password"] = []byte("stale")
	if err := kube.Do(ctx, http.MethodPut, secretPath, &cached, nil); !apierrors.IsConflict(err) {
		t.Errorf("a write with a resource version from before gives %v", err)
	}
	event.Name = "confined"
	must(t, kube.Do(ctx, http.MethodPost, "/api/v1/namespaces/default/events", &event, nil))
	kubectl("create secret generic new --from-literal=password=hunter3")
	labtest.Eventually(t, "the API server's compactions", func() bool {
		marks := store.do(clientv3.OpGet("compact_rev_key")).Get().Kvs
		return len(marks) == 1 && marks[0].Version > 2
	})
	credentials, err := n.drover.CredentialsIn(filepath.Join(n.Dir(), "patroni"), "/service/")
	must(t, err)
	if _, err := h.outsider(credentials, n).Get(patiently(t), "/registry/secrets/default/old"); err == nil || !strings.Contains(err.Error(), "permission denied") {
		t.Errorf("another client asks for a Secret, and gets %v", err)
	}
	before = kubectl(objects)

	kube.Close()
	n.cli("store", "export", "--yes", "--prefix", "/registry/", snapshot)
	must(t, os.RemoveAll(kube.EtcdDir()))
	etcdctl("snapshot", "restore", snapshot, "--data-dir", kube.EtcdDir())
	must(t, kube.Boot(ctx))
	if after := kubectl(objects); after != before {
		t.Errorf("the objects were %s, and out of the store they are %s", before, after)
	}
	kubectl("delete secret new")
}
