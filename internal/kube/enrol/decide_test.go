package enrol

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"net/netip"
	"strings"
	"testing"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/cert"

	"drover/internal/config"
	"drover/internal/kube"
	"drover/internal/pki"
)

func testWorld() world {
	ip := netip.MustParseAddr
	api := &x509.Certificate{}
	pki.AddHosts(api, "api.lab.example", "*.k8s.lab.example", "203.0.113.1", "192.0.2.11")
	return world{
		kubernetes: &config.Kubernetes{
			Pool:    config.Ranges{{First: ip("192.0.2.110"), Last: ip("192.0.2.119")}},
			Cluster: &config.KubeCluster{Pods: netip.MustParsePrefix("10.244.0.0/16"), Services: netip.MustParsePrefix("10.96.0.0/16")},
		},
		floating: []netip.Addr{ip("192.0.2.100")}, api: api,
		members: map[string]netip.Addr{"n1": ip("192.0.2.11"), "n2": ip("192.0.2.12")},
		nodes:   []*corev1.Node{claiming("n1", "192.0.2.11"), claiming("w1", "192.0.2.21")},
	}
}

func claiming(name string, hosts ...string) *corev1.Node {
	node := &corev1.Node{}
	node.Name = name
	for _, host := range hosts {
		node.Status.Addresses = append(node.Status.Addresses, corev1.NodeAddress{Type: corev1.NodeInternalIP, Address: host})
	}
	return node
}

func asking(t *testing.T, user, group string, usage certificatesv1.KeyUsage, hosts ...string) *request {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		t.Fatal(err)
	}
	var names x509.Certificate
	pki.AddHosts(&names, hosts...)
	r := &request{}
	if r.Spec.Request, err = cert.MakeCSR(key, &pkix.Name{CommonName: user, Organization: []string{group}}, names.DNSNames, names.IPAddresses); err != nil {
		t.Fatal(err)
	}
	r.Spec.Username, r.Spec.Usages = user, []certificatesv1.KeyUsage{certificatesv1.UsageDigitalSignature, usage}
	return r
}

func wantRefusal(t *testing.T, what string, err error, want string) {
	t.Helper()
	if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
		t.Errorf("%s: got %v, want %q", what, err, want)
	}
}

// Each node here has also written what it asks for into its own Node, as a kubelet may.
func TestAKubeletServesOnlyItsOwnNameAndAddresses(t *testing.T) {
	for asked, want := range map[string]string{ // the node, and its hosts
		"w2 w2 192.0.2.22 2001:db8::22":       "",
		"n2 n2 192.0.2.12":                    "",
		"w2 w1":                               "not its name",
		"w2 kubernetes":                       "not its name",
		"kubernetes kubernetes":               "name of the API",
		"api.lab.example api.lab.example":     "name of the API",
		"a.k8s.lab.example a.k8s.lab.example": "name of the API",
		"hook.ns.svc hook.ns.svc":             "of a Service",
		"w2 192.0.2.21":                       "the Node w1 has",
		"w2 192.0.2.12":                       "address of n2",
		"w2 192.0.2.100":                      "floating",
		"n2 192.0.2.100":                      "floating",
		"w2 192.0.2.115":                      "floating",
		"w2 203.0.113.1":                      "address of the API",
		"w2 10.96.0.1":                        "address of the API",
		"w2 10.244.1.5":                       "a pod",
		"w2 127.0.0.1":                        "none that a machine may have",
	} {
		words, w := strings.Fields(asked), testWorld()
		w.nodes = append(w.nodes, claiming(words[0], words[1:]...))
		wantRefusal(t, asked, w.judgeServing(asking(t, kube.NodeUser+words[0], kube.NodeGroup, certificatesv1.UsageServerAuth, words[1:]...)), want)
	}

	w := testWorld()
	w.nodes = append(w.nodes, claiming("thief", "192.0.2.11"))
	serving := func(node string, hosts ...string) *request {
		return asking(t, kube.NodeUser+node, kube.NodeGroup, certificatesv1.UsageServerAuth, hosts...)
	}
	wantRefusal(t, "a member whose address another claims", w.judgeServing(serving("n1", "192.0.2.11")), "")
	wantRefusal(t, "an address that the Node lacks", w.judgeServing(serving("w1", "192.0.2.77")), "does not have")
	wantRefusal(t, "no Node", w.judgeServing(serving("w9", "w9")), "no Node")
	forged := serving("n1", "n1")
	forged.Spec.Username = kube.NodeUser + "w1"
	wantRefusal(t, "another's subject", w.judgeServing(forged), "in the name of")
	wantRefusal(t, "a client's usage", w.judgeServing(asking(t, kube.NodeUser+"w1", kube.NodeGroup, certificatesv1.UsageClientAuth, "w1")), "usage")
}

func TestATokenGivesOnlyANewNode(t *testing.T) {
	join := func(node, group string, hosts ...string) *request {
		r := asking(t, kube.NodeUser+node, group, certificatesv1.UsageClientAuth, hosts...)
		r.Name, r.Spec.SignerName = JoinRequest(node), certificatesv1.KubeAPIServerClientKubeletSignerName
		return r
	}
	w := testWorld()
	for node, want := range map[string]string{"w2": "", "w1": "has a node named", "n2": "drover's own nodes", "W1": "cannot be named", "localhost": "cannot be named"} {
		wantRefusal(t, node, w.judgeJoin(join(node, kube.NodeGroup)), want)
	}
	renamed, resigned := join("w2", kube.NodeGroup), join("w2", kube.NodeGroup)
	renamed.Name, resigned.Spec.SignerName = "csr-1", certificatesv1.KubeAPIServerClientSignerName
	wantRefusal(t, "a request that reserves no name", w.judgeJoin(renamed), "only for")
	wantRefusal(t, "another signer", w.judgeJoin(resigned), "only for")
	wantRefusal(t, "hosts", w.judgeJoin(join("w2", kube.NodeGroup, "kubernetes")), "only for")
	wantRefusal(t, "another group", w.judgeJoin(join("w2", "system:masters")), "another identity")
	wantRefusal(t, "no request", w.judgeJoin(&request{}), "not PEM")
}
