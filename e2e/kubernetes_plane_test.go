package e2e

import (
	"bytes"
	"crypto/x509/pkix"
	"encoding/base64"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"drover/internal/api"
	"drover/internal/lab"
	"drover/internal/lab/controlplane"
	"drover/internal/lab/kubelab"
	"drover/internal/lab/labtest"
)

// This follows docs/guides/kubernetes.md from the long file of earlier releases to the short one,
// with no kubelets. It is one story, since a control plane is slow to start.
func TestExampleKubernetes(t *testing.T) {
	kubelab.Need(t)
	labtest.Need(t, "kubeadm")
	h, ctx := prepare(t, plan{}), t.Context()
	example, err := os.ReadFile("testdata/kubernetes-long.yaml")
	must(t, err)
	p, err := controlplane.Install(binary(), []*lab.Host{h.nodes[0].Host.Host, h.nodes[1].Host.Host, h.nodes[2].Host.Host}, h.client.Host,
		func(string) string {
			return strings.Replace(string(example), "timeout: 750ms", "timeout: 3s", 1) + relaxed
		})
	must(t, err)
	for i, n := range h.nodes {
		n.drover = p.Nodes[i]
		for _, newer := range []string{"drover.crt", "drover.key", "drover.conf", "encryption.yaml"} {
			must(t, os.Remove(filepath.Join(n.Dir(), "pki", newer)))
		}
	}

	first := h.nodes[0]
	first.start()
	first.awaitWarning("store-unfounded", nil)
	first.cli("store", "found", "--yes")
	_, err = p.Await(ctx, p.Nodes[:1])
	must(t, err)
	h.awaitDig(h.client, front, front.String(), "api.k8s.internal")
	load, err := p.Write()
	must(t, err)
	defer load.Stop()
	read := func(what string) controlplane.Reading {
		t.Helper()
		reading, err := load.Read(ctx)
		must(t, err)
		t.Logf("%s: %+v", what, reading)
		return reading
	}
	unnoticed := func(what string) {
		t.Helper()
		if failures := read(what).Failures; len(failures) > 0 {
			t.Errorf("%s: %d requests failed: %v", what, len(failures), failures)
		}
	}

	h.nodes[1].start()
	h.nodes[2].start()
	joinWorker(h, p.Admin)
	_, err = p.Await(ctx, p.Nodes)
	must(t, err)
	unnoticed("growing to three nodes")

	shorten(h, p)
	unnoticed("the way to the short file")
	refuseBadPrograms(first)
	replaceLeader(h, p)
	watcher := h.except(h.holder(front))[0]
	watcher.stop() // which would take all of drain_timeout, if it waited for the watches
	watcher.start()
	_, err = p.Await(ctx, p.Nodes)
	must(t, err)
	read("a stop of drover")

	watch, err := p.Watch(ctx)
	must(t, err)
	defer watch.Stop()
	leader := h.named(first.status().Store.Leader)
	for _, to := range []*node{h.except(h.holder(front), leader)[0], leader} {
		to.cli("move", "api", to.Name)
		h.holder(front, to)
		must(t, watch.Sees(ctx))
	}
	unnoticed("two moves")

	leader.PowerOff()
	read("the loss of the node that holds the address and leads the store")
	awaitControllers(t, "a controller manager that leads from another node", func() bool {
		successor := p.Leader(ctx, "kube-controller-manager")
		return successor != "" && !strings.HasPrefix(successor, leader.Name+"_")
	})
	lost, of, err := load.Lost(ctx)
	if err != nil || len(lost) > 0 {
		t.Errorf("of %d acknowledged writes, these are lost: %v (%v)", of, lost, err)
	}
}

// shortKeys stand in place of the long file's balancer and services. Within the test, a lease ends only if drover frees it.
const shortKeys = `
kubernetes:
  api: api
  kubelet: off
  kube_proxy: off
  cluster_dns: off
  network: off
  controller_manager: {flags: {leader-elect-lease-duration: 1h, leader-elect-renew-deadline: 30m}}
`

// shorten takes the guide's steps to the short file, and to encrypted Secrets.
func shorten(h *herd, p *controlplane.Plane) {
	t, ctx, first := h.t, h.t.Context(), h.nodes[0]
	kubectl := func(args string) string {
		t.Helper()
		out, err := p.Admin.Kubectl(ctx, strings.Fields(args)...)
		must(t, err)
		return out
	}
	certs := func(flags ...string) string {
		t.Helper()
		out, err := first.Host.Host.Run(exec.Command(binary(), append([]string{"kube", "certs", filepath.Join(first.Dir(), "pki")}, flags...)...))
		must(t, err)
		return out
	}
	credentials, err := first.drover.CredentialsIn(filepath.Join(first.Dir(), "etcd"))
	must(t, err)
	store := h.outsider(credentials, h.nodes...)
	legible := func(secret string) bool {
		stored := store.do(clientv3.OpGet("/registry/secrets/default/" + secret)).Get().Kvs
		return bytes.Contains(stored[0].Value, []byte("hunter2"))
	}
	const objects = "get secrets,nodes,deployments,daemonsets,services -A -o jsonpath={.items[*].metadata.uid}"
	kubectl("create secret generic old --from-literal=password=hunter2")
	before := strings.Fields(kubectl(objects))

	says(t, certs(), "not encrypted yet")
	must(t, p.Apply(ctx, func(long string) string {
		head, _, _ := strings.Cut(long, "x-ready:")
		return head + shortKeys + relaxed
	}))
	if !legible("old") {
		t.Fatal("a Secret is encrypted before all API servers have the key")
	}
	awaitControllers(t, "the floating address as the API's only endpoint", func() bool {
		return kubectl("get endpointslice/kubernetes endpoints/kubernetes -o jsonpath={..addresses}") == fmt.Sprintf(`["%s"] [{"ip":"%[1]s"}]`, front)
	})

	certs("--encrypt")
	must(t, p.Apply(ctx, func(short string) string { return short }))
	kubectl("create secret generic new --from-literal=password=hunter2")
	rewrite := p.Admin.Command(ctx, "replace", "-f", "-")
	rewrite.Stdin = strings.NewReader(kubectl("get secrets -A -o json"))
	_, err = h.client.Host.Run(rewrite)
	must(t, err)
	if legible("old") || legible("new") {
		t.Error("the store has a Secret in the clear")
	}
	says(t, kubectl("get secret old -o jsonpath={.data.password}"), base64.StdEncoding.EncodeToString([]byte("hunter2")))
	says(t, kubectl(objects), before...)
}

// refuseBadPrograms applies folders that lack a program, and whose API server is many versions ahead.
func refuseBadPrograms(n *node) {
	folder, file := filepath.Join(n.Dir(), "programs"), filepath.Join(n.Dir(), "next.yaml")
	must(n.t, os.Mkdir(folder, 0o755))
	must(n.t, os.WriteFile(file, []byte(strings.Replace(n.cli("config"), "  network: off\n", "  network: off\n  programs: "+folder+"\n", 1)), 0o644))
	revision := n.status().Revision
	says(n.t, n.refuses("apply", file), "is not installed")
	must(n.t, os.WriteFile(filepath.Join(folder, "kube-apiserver"), []byte("#!/bin/sh\necho Kubernetes v1.99.0\n"), 0o755))
	says(n.t, n.refuses("apply", "--force", file), "nothing was changed", "has version 1.99.0", "one minor version at a time")
	if now := n.status().Revision; now != revision {
		n.t.Errorf("the cluster went from revision %d to %d", revision, now)
	}
}

// replaceLeader kills the controller manager that leads.
func replaceLeader(h *herd, p *controlplane.Plane) {
	const program = "kube-controller-manager"
	var leader string
	awaitControllers(h.t, "a controller manager that leads", func() bool {
		leader = p.Leader(h.t.Context(), program)
		return leader != ""
	})
	for _, r := range h.nodes[0].awaitService("controller-manager", "known", func(api.Service) bool { return true }).Replicas {
		if strings.HasPrefix(leader, r.Node+"_") {
			must(h.t, syscall.Kill(r.PID, syscall.SIGKILL))
		}
	}
	awaitControllers(h.t, "its successor", func() bool { return !slices.Contains([]string{"", leader}, p.Leader(h.t.Context(), program)) })
}

// joinWorker runs the kubeadm commands of earlier releases' guide, the worker's only as far as it has
// found the cluster and read its settings, and then does what its kubelet would.
// The controllers must place a pod on it.
func joinWorker(h *herd, admin *kubelab.Client) {
	t, ctx, worker := h.t, h.t.Context(), h.web
	kubeadm := func(on *labtest.Host, args ...string) string {
		t.Helper()
		cmd := exec.CommandContext(ctx, "kubeadm", args...)
		cmd.Env = []string{"HOME=" + on.Dir()} // with no PATH, it can run no program of this machine
		out, err := on.Host.Run(cmd)
		must(t, err)
		return out
	}
	settings, err := filepath.Abs("testdata/kubeadm.yml")
	must(t, err)
	for _, phase := range []string{"upload-config all", "bootstrap-token", "addon all"} {
		kubeadm(h.client, append(strings.Fields("init phase "+phase), "--config", settings, "--kubeconfig", admin.Kubeconfig)...)
	}
	join := strings.Fields(kubeadm(h.client, "token", "create", "--print-join-command", "--kubeconfig", admin.Kubeconfig))
	says(t, kubeadm(worker, append([]string{
		"join", "phase", "preflight", "--ignore-preflight-errors=all", "--cri-socket=unix://" + worker.Dir() + "/none",
	}, join[2:]...)...), "Reading configuration from")

	kubelet := bootstrapKubelet(t, worker, admin.Kubeconfig, join[4])
	must(t, kubelet.AddNode(ctx, kubelab.Node(worker.Name, map[string]string{corev1.LabelOSStable: "linux"}, worker.IP())))
	if err := kubelet.AddNode(ctx, kubelab.Node("another", nil)); !apierrors.IsForbidden(err) {
		t.Errorf("a kubelet registers another node: %v", err)
	}
	awaitControllers(t, "kube-proxy and CoreDNS on the worker, and its pods' subnet", func() bool {
		var pods corev1.PodList
		var node corev1.Node
		return kubelet.Get(ctx, "/api/v1/pods?fieldSelector=spec.nodeName="+worker.Name, &pods) == nil && len(pods.Items) == 3 &&
			kubelet.Get(ctx, "/api/v1/nodes/"+worker.Name, &node) == nil && strings.HasPrefix(node.Spec.PodCIDR, "10.244.")
	})
}

// bootstrapKubelet trades a bootstrap token for a node's certificate.
func bootstrapKubelet(t *testing.T, host *labtest.Host, template, token string) *kubelab.Client {
	as := func(user *clientcmdapi.AuthInfo) *kubelab.Client {
		config, err := clientcmd.LoadFromFile(template)
		must(t, err)
		config.AuthInfos[config.Contexts[config.CurrentContext].AuthInfo] = user
		file := filepath.Join(host.Dir(), "kubelet.conf")
		must(t, clientcmd.WriteToFile(*config, file))
		client, err := kubelab.Connect(host.Host, file)
		must(t, err)
		return client
	}
	keyPEM, err := keyutil.MakeEllipticPrivateKeyPEM()
	must(t, err)
	key, err := keyutil.ParsePrivateKeyPEM(keyPEM)
	must(t, err)
	csr := certificatesv1.CertificateSigningRequest{ObjectMeta: metav1.ObjectMeta{Name: host.Name}}
	csr.Spec.SignerName = certificatesv1.KubeAPIServerClientKubeletSignerName
	csr.Spec.Usages = []certificatesv1.KeyUsage{certificatesv1.UsageDigitalSignature, certificatesv1.UsageClientAuth}
	csr.Spec.Request, err = cert.MakeCSR(key, &pkix.Name{CommonName: "system:node:" + host.Name, Organization: []string{"system:nodes"}}, nil, nil)
	must(t, err)

	const path = "/apis/certificates.k8s.io/v1/certificatesigningrequests"
	newcomer := as(&clientcmdapi.AuthInfo{Token: token})
	must(t, newcomer.Do(t.Context(), http.MethodPost, path, &csr, nil))
	awaitControllers(t, "the node's certificate", func() bool {
		return newcomer.Get(t.Context(), path+"/"+host.Name, &csr) == nil && len(csr.Status.Certificate) > 0
	})
	return as(&clientcmdapi.AuthInfo{ClientCertificateData: csr.Status.Certificate, ClientKeyData: keyPEM})
}

// awaitControllers is labtest.Eventually for Kubernetes' controllers, which start slowly.
func awaitControllers(t *testing.T, what string, ok func() bool) {
	t.Helper()
	for deadline := time.Now().Add(kubelab.Patience); !ok(); time.Sleep(250 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited %s for %s", kubelab.Patience, what)
		}
	}
}
