package e2e

import (
	"crypto/x509/pkix"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"drover/internal/lab"
	"drover/internal/lab/controlplane"
	"drover/internal/lab/kubelab"
	"drover/internal/lab/labtest"
)

// This follows docs/guides/kubernetes.md. It is one story, since a control plane is slow to start.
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

	must(t, p.Roll(ctx))
	unnoticed("the rolling restart")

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
	lost, of, err := load.Lost(ctx)
	if err != nil || len(lost) > 0 {
		t.Errorf("of %d acknowledged writes, these are lost: %v (%v)", of, lost, err)
	}
}

// joinWorker runs the guide's kubeadm commands, the worker's only as far as it has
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
	settings, err := filepath.Abs("../examples/kubernetes/kubeadm.yml")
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
