package e2e

import (
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/miekg/dns"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"drover/internal/api"
	"drover/internal/kube/lb"
	"drover/internal/lab/kubelab"
	"drover/internal/lab/labtest"
)

const (
	servicesPath = "/api/v1/namespaces/default/services/"
	slicesPath   = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/"
)

// A balanced cluster is a herd whose nodes are also those of a Kubernetes cluster.
// Each has a pod on the host's network, with HTTP on port 8080 and DNS on 5353.
type balanced struct {
	*herd
	kube *kubelab.Cluster
}

// withKubernetes starts the control plane on a host of its own.
func (h *herd) withKubernetes() *balanced {
	h.t.Helper()
	b := &balanced{h, kubelab.ForTest(h.t, h.AddHost("plane"), kubelab.Options{
		APIServerFlags: []string{"--service-cluster-ip-range=10.96.0.0/16,fd00:96::/112"},
	})}
	h.serveOnNodes(8080)
	for _, n := range h.nodes {
		h.nameServerOn(n.Host, ":5353")
		must(h.t, b.kube.AddNode(h.t.Context(), kubelab.Node(n.Name, nil, n.IP(), n.IP6())))
	}
	return b
}

// authorize gives every node a kubeconfig with the rights that drover ships.
func (b *balanced) authorize() {
	b.t.Helper()
	rbac, err := os.ReadFile("../packaging/kubernetes/rbac-services.yaml")
	must(b.t, err)
	must(b.t, b.kube.Apply(b.t.Context(), string(rbac)))
	account, err := b.kube.ServiceAccount(b.t.Context(), "kube-system", "drover")
	must(b.t, err)
	kubeconfig, err := os.ReadFile(account.Kubeconfig)
	must(b.t, err)
	for _, n := range b.nodes {
		must(b.t, os.WriteFile(filepath.Join(n.Dir(), "kubeconfig"), kubeconfig, 0o600))
	}
}

func (b *balanced) do(method, path string, in any) {
	b.t.Helper()
	must(b.t, b.kube.Do(b.t.Context(), method, path, in, nil))
}

// expose makes a Service with the ports 80/tcp and 53/udp, and its pods' slice.
func (b *balanced) expose(name string, edit func(*corev1.Service), pods ...*node) {
	b.t.Helper()
	service := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{}}, Spec: corev1.ServiceSpec{
		Type: corev1.ServiceTypeLoadBalancer, Ports: []corev1.ServicePort{
			{Name: "http", Port: 80, TargetPort: intstr.FromInt(8080)},
			{Name: "dns", Port: 53, TargetPort: intstr.FromInt(5353), Protocol: corev1.ProtocolUDP},
		},
	}}
	edit(service)
	b.do(http.MethodPost, slicesPath, sliceOf(name, pods))
	b.do(http.MethodPost, servicesPath, service)
}

func (b *balanced) movePods(name string, pods ...*node) {
	b.t.Helper()
	b.do(http.MethodPut, slicesPath+name, sliceOf(name, pods))
}

func sliceOf(service string, pods []*node) *discoveryv1.EndpointSlice {
	slice := &discoveryv1.EndpointSlice{
		ObjectMeta:  metav1.ObjectMeta{Name: service, Labels: map[string]string{discoveryv1.LabelServiceName: service}},
		AddressType: discoveryv1.AddressTypeIPv4,
		Ports: []discoveryv1.EndpointPort{
			{Name: new("http"), Port: new(int32(8080))}, {Name: new("dns"), Port: new(int32(5353)), Protocol: new(corev1.ProtocolUDP)},
		},
	}
	for _, n := range pods {
		slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{Addresses: []string{n.IP().String()}, NodeName: &n.Name})
	}
	return slice
}

func (b *balanced) service(name string) (service corev1.Service) {
	b.t.Helper()
	must(b.t, b.kube.Get(b.t.Context(), servicesPath+name, &service))
	return service
}

// ingress waits until the Service's condition has this reason, and returns its IPs.
func (b *balanced) ingress(name, reason string) (ips []netip.Addr) {
	b.t.Helper()
	var status corev1.ServiceStatus
	labtest.Eventually(b.t, fmt.Sprintf("the Service %s to be %s", name, reason), func() bool {
		time.Sleep(50 * time.Millisecond)
		status = b.service(name).Status
		condition := meta.FindStatusCondition(status.Conditions, lb.ConditionServed)
		return condition != nil && condition.Reason == reason
	})
	for _, ingress := range status.LoadBalancer.Ingress {
		ips = append(ips, netip.MustParseAddr(ingress.IP))
	}
	return ips
}

// askByUDP names the pod that answers on port 53, or nothing.
func (b *balanced) askByUDP(from *labtest.Host, ip netip.Addr) string {
	conn, err := from.Dial(b.t.Context(), "udp", netip.AddrPortFrom(ip, 53).String())
	must(b.t, err)
	defer func() { _ = conn.Close() }()
	client := dns.Client{Timeout: 500 * time.Millisecond}
	answer, _, err := client.ExchangeWithConn(new(dns.Msg).SetQuestion("who.example.", dns.TypeTXT), &dns.Conn{Conn: conn})
	if err != nil || len(answer.Answer) == 0 {
		return ""
	}
	return answer.Answer[0].(*dns.TXT).Txt[0]
}

// reachesPods waits until both ports of a Service lead to exactly these pods.
func (b *balanced) reachesPods(ip netip.Addr, pods ...*node) {
	b.t.Helper()
	var names []string
	for _, n := range pods {
		names = append(names, n.Name)
	}
	b.spreadOver(b.from(b.client, ip), names...)
	labtest.Eventually(b.t, fmt.Sprintf("UDP to %s to reach exactly %v", ip, names), func() bool {
		seen := map[string]bool{}
		for i := 0; i < 20 && !seen[""]; i++ {
			seen[b.askByUDP(b.client, ip)] = true
		}
		return slices.Equal(slices.Sorted(maps.Keys(seen)), names)
	})
}

// awaitNodePorts waits until exactly these nodes are up in a Service's balancer.
func (b *balanced) awaitNodePorts(balancer string, nodes ...*node) {
	b.t.Helper()
	b.nodes[0].awaitStatus(fmt.Sprintf("the node ports of %v up in %s", nodes, balancer), func(s api.Status) bool {
		return slices.ContainsFunc(s.Balancers, func(described api.Balancer) bool {
			up := slices.DeleteFunc(described.Backends, func(b api.Backend) bool { return b.Address.Port() < 30000 || b.State != "up" })
			return described.Name == balancer && slices.EqualFunc(up, nodes, func(b api.Backend, n *node) bool { return b.Name == n.Name })
		})
	})
}

// startKubeProxies runs the real kube-proxy on every node, in both of its
// current modes.
func (b *balanced) startKubeProxies() {
	b.t.Helper()
	labtest.Need(b.t, "kube-proxy", "iptables", "nft")
	// The size of the connection table belongs to the whole machine.
	conntrack := func() (values string) {
		for _, file := range []string{"/proc/sys/net/netfilter/nf_conntrack_max", "/sys/module/nf_conntrack/parameters/hashsize"} {
			value, _ := os.ReadFile(file) // a machine may hide it
			values += strings.TrimSpace(string(value)) + " "
		}
		return values
	}
	before := conntrack()
	b.t.Cleanup(func() {
		if after := conntrack(); after != before {
			b.t.Errorf("kube-proxy has changed this machine's conntrack settings from %s to %s", before, after)
		}
	})
	for i, n := range b.nodes {
		n.Sysctl("net/ipv4/ip_forward", "1")
		n.Start("kube-proxy", "--kubeconfig="+b.kube.Kubeconfig, "--hostname-override="+n.Name,
			"--proxy-mode="+[]string{"iptables", "nftables"}[i%2], "--oom-score-adj=0",
			"--conntrack-max-per-core=0", "--conntrack-tcp-timeout-established=0", "--conntrack-tcp-timeout-close-wait=0")
	}
}
