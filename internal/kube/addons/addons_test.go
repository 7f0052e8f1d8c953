package addons

import (
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/miekg/dns"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"drover/internal/config"
	"drover/internal/kube"
	"drover/internal/lab/kubelab"
	"drover/internal/lab/labtest"
)

const (
	system         = "/namespaces/kube-system/"
	deploymentPath = "/apis/apps/v1" + system + "deployments/coredns"
	budgetPath     = "/apis/policy/v1" + system + "poddisruptionbudgets/coredns"
	servicePath    = "/api/v1" + system + "services/kube-dns"
	configMaps     = "/api/v1" + system + "configmaps/"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func testCluster(clusterDNS *config.ClusterDNS) *config.KubeCluster {
	return &config.KubeCluster{
		API: netip.MustParseAddrPort("192.0.2.100:6443"), ClusterDNS: clusterDNS,
		Pods: netip.MustParsePrefix(config.DefaultKubePods), Services: netip.MustParsePrefix(config.DefaultKubeServices),
	}
}

type rig struct {
	*kubelab.Cluster
	t *testing.T
}

// run starts the controller, and waits for its first round.
func (r rig) run(clusterDNS *config.ClusterDNS) (stop func()) {
	r.t.Helper()
	client, err := kube.New(r.Config())
	must(r.t, err)
	ctx, cancel := context.WithCancel(r.t.Context())
	outcome := make(chan error, 1)
	var running sync.WaitGroup
	running.Go(func() {
		Run(ctx, client, Options{Node: "n1", Wanted: func(view View) (w Wanted) {
			w.DNS(testCluster(clusterDNS), nil, view)
			return w
		}, Report: func(err error) {
			select {
			case outcome <- err:
			default:
			}
		}})
	})
	stop = func() {
		cancel()
		running.Wait()
	}
	r.t.Cleanup(stop)
	must(r.t, <-outcome)
	return stop
}

func (r rig) has(path string) bool {
	r.t.Helper()
	err := r.Get(r.t.Context(), path, nil)
	if !apierrors.IsNotFound(err) {
		must(r.t, err)
	}
	return err == nil
}

func (r rig) awaitBudget(want string) {
	r.t.Helper()
	labtest.Eventually(r.t, "a budget of "+want, func() bool {
		var budget policyv1.PodDisruptionBudget
		return r.Get(r.t.Context(), budgetPath, &budget) == nil && budget.Spec.MaxUnavailable.String() == want
	})
}

func TestClusterDNS(t *testing.T) {
	labtest.Need(t, "kubeadm", "coredns")
	ctx, l := t.Context(), labtest.New(t)
	host := l.AddHost("plane")
	r := rig{kubelab.ForTest(t, host, kubelab.Options{}), t}

	stop := r.run(&config.ClusterDNS{})
	var service corev1.Service
	must(t, r.Get(ctx, servicePath, &service))
	if service.Spec.ClusterIP != "10.96.0.10" {
		t.Errorf("the Service has %s", service.Spec.ClusterIP)
	}
	must(t, r.AddNode(ctx, kubelab.Node("w1", nil, host.IP())))
	r.awaitBudget("1")
	_, err := r.Kubectl(ctx, "cordon", "w1")
	must(t, err)
	r.awaitBudget("100%")
	must(t, r.Do(ctx, http.MethodDelete, deploymentPath, nil, nil))
	labtest.Eventually(t, "the Deployment is back", func() bool { return r.has(deploymentPath) })
	_, err = r.Kubectl(ctx, "-n", "kube-system", "create", "configmap", customName, "--from-literal=a.override=log")
	must(t, err)
	labtest.Eventually(t, "the user's lines to roll the pods", func() bool {
		var deployment appsv1.Deployment
		return r.Get(ctx, deploymentPath, &deployment) == nil && deployment.Generation > 1
	})
	answersAsCoreDNS(r, l, host)
	stop()

	r.run(nil)()
	for _, path := range []string{deploymentPath, budgetPath, servicePath, configMaps + dnsName} {
		if r.has(path) {
			t.Errorf("off leaves %s", path)
		}
	}

	host.Run("ip", "route", "add", "default", "via", "198.51.100.1") // nobody, but kubeadm asks for one
	host.Run("kubeadm", "init", "phase", "addon", "coredns", "--kubeconfig", r.Kubeconfig, "--kubernetes-version", "v1.34.0", "--service-cidr", config.DefaultKubeServices)
	var theirs, saved, ours corev1.ConfigMap
	must(t, r.Get(ctx, configMaps+dnsName, &theirs))
	r.run(nil)()
	r.run(&config.ClusterDNS{Image: "mirror.example/coredns:1"})()
	var deployment appsv1.Deployment
	must(t, r.Get(ctx, deploymentPath, &deployment))
	must(t, r.Get(ctx, configMaps+formerName, &saved))
	must(t, r.Get(ctx, configMaps+dnsName, &ours))
	if pod := deployment.Spec.Template.Spec; len(pod.Containers) != 1 || pod.Containers[0].Image != "mirror.example/coredns:1" {
		t.Errorf("kubeadm's pods are not taken over: %+v", pod.Containers)
	}
	if saved.Data[corefileKey] != theirs.Data[corefileKey] || ours.Data[corefileKey] == theirs.Data[corefileKey] {
		t.Errorf("kubeadm's Corefile is not replaced and saved: %q", saved.Data)
	}
	r.run(nil)()
	if !r.has(deploymentPath) || !r.has(servicePath) || !r.has(configMaps+dnsName) || r.has(budgetPath) {
		t.Error("off must remove the budget, and nothing that kubeadm made")
	}
}

// answersAsCoreDNS runs the real program as the Deployment's account, with itself as its resolver.
func answersAsCoreDNS(r rig, l *labtest.Lab, host *labtest.Host) {
	t, dir, other := r.t, r.t.TempDir(), l.AddHost("other")
	account, err := r.ServiceAccount(t.Context(), "kube-system", dnsName)
	must(t, err)
	write := func(name, text string) string {
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
		return filepath.Join(dir, name)
	}
	other.Start("coredns", "-conf", write("other", ".:53 {\nhosts {\n192.0.2.7 n1.lab.example\n192.0.2.8 printer.local\n}\n}\n"))
	write("mine.override", "rewrite name api.example kubernetes.default.svc.cluster.local\n")
	write("mine.server", "mine.example:53 {\nhosts {\n192.0.2.9 a.mine.example\n}\n}\n")
	servers := []netip.AddrPort{netip.AddrPortFrom(other.IP(), 53)}
	text := strings.NewReplacer(
		customFolder, dir, "/etc/resolv.conf", write("resolv.conf", "nameserver 127.0.0.53\n"),
		"pods insecure", "pods insecure\nkubeconfig "+account.Kubeconfig+" lab",
	).Replace(corefile(testCluster(nil), []Stub{{"lab.example.", servers}, {"local.", servers}}))
	process := host.Start("coredns", "-conf", write("Corefile", text))

	ask := func(name string) string {
		conn, err := other.Dial(t.Context(), "udp", netip.AddrPortFrom(host.IP(), 53).String())
		must(t, err)
		defer func() { _ = conn.Close() }()
		answer, _, err := new(dns.Client).ExchangeWithConn(new(dns.Msg).SetQuestion(name, dns.TypeA), &dns.Conn{Conn: conn})
		if err != nil {
			return err.Error()
		}
		return fmt.Sprint(dns.RcodeToString[answer.Rcode], answer.Answer)
	}
	for _, c := range [][2]string{
		{"outside.example.", "REFUSED"}, {"kube-dns.kube-system.svc.cluster.local.", "10.96.0.10"}, {"n1.lab.example.", "192.0.2.7"},
		{"printer.local.", "192.0.2.8"}, {"api.example.", "10.96.0.1]"}, {"a.mine.example.", "192.0.2.9"},
	} {
		labtest.Eventually(t, c[0]+" is "+c[1]+"; see "+process.LogFile, func() bool { return strings.Contains(ask(c[0]), c[1]) })
	}
}

func TestStubsAreThoseThatPodsCanUse(t *testing.T) {
	at := netip.MustParseAddrPort
	listen := func(address string) config.Listen {
		return config.Listen{Endpoint: config.Endpoint{Protocol: config.UDP, Addr: at(address)}}
	}
	cfg := &config.Config{Kubernetes: &config.Kubernetes{Cluster: testCluster(nil)}, DNS: &config.DNS{
		Listen: []config.Listen{listen("[::]:5353"), listen("127.0.0.1:53"), listen("192.0.2.53:53")},
		Zones:  []config.Zone{{Name: "lab.example."}, {Name: "0/25.2.0.192.in-addr.arpa."}},
		Forwards: []config.Forward{
			{Zone: "cluster.local.", Upstreams: []netip.AddrPort{at("192.0.2.1:53")}},
			{Zone: "96.10.in-addr.arpa.", Upstreams: []netip.AddrPort{at("10.96.0.10:53")}},
			{Zone: "consul.", Upstreams: []netip.AddrPort{at("127.0.0.1:8600")}},
			{Zone: ".", Upstreams: []netip.AddrPort{at("192.0.2.1:53")}},
		},
	}}
	const want = "[{lab.example. [192.0.2.100:5353 192.0.2.53:53]} {consul. [192.0.2.100:5353 192.0.2.53:53]} {. [192.0.2.1:53]}]"
	if got := fmt.Sprint(StubsOf(cfg)); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
