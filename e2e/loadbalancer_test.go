package e2e

import (
	"encoding/json"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"drover/internal/api"
	"drover/internal/kube/agent"
	"drover/internal/kube/lb"
	"drover/internal/lab/labtest"
)

const loadBalancers = `
addresses: {front: 198.51.100.100}
balancers:
  ingress: {listen: "front:80", backends: [{kubernetes_nodes: "role in (ingress)", port: 8080}]}
dns: {listen: "front:53", zones: {lab.example: {}}}
kubernetes:
  kubeconfig: kubeconfig
  pool: [198.51.100.110-198.51.100.113, "2001:db8::110/124"]
  on_request: 198.51.100.120
`

// The addresses that the Services below ask for, or get in their turn.
var (
	webIP, webIP6 = netip.MustParseAddr("198.51.100.110"), netip.MustParseAddr("2001:db8::110")
	directIP      = netip.MustParseAddr("198.51.100.111")
	guardedIP     = netip.MustParseAddr("198.51.100.112")
	localIP       = netip.MustParseAddr("198.51.100.120")
	lastIP        = netip.MustParseAddr("198.51.100.113")
)

// The steps share one control plane, which is slow to start.
func TestLoadBalancerServices(t *testing.T) {
	h := prepare(t, plan{config: loadBalancers})
	h.start()
	b := h.withKubernetes()
	for _, step := range []struct {
		name string
		run  func()
	}{
		{"the kubeconfig comes after drover", b.lateKubeconfig},
		{"without kube-proxy", b.withoutKubeProxy},
		{"two Services share an IP", b.sharedIP},
		{"backends from nodes", b.nodesByLabel},
		{"with kube-proxy", b.withKubeProxy},
		{"the node that writes is stuck", b.stuckWriter},
		{"the API is down", b.withoutAPI},
		{"the API is back", b.apiReturns},
		{"a machine dies", b.deadMachine},
		{"there is no pool", b.noPool},
	} {
		t.Log(step.name)
		step.run()
	}
}

func (b *balanced) expectIngress(name, reason string, want ...netip.Addr) {
	b.t.Helper()
	if got := b.ingress(name, reason); !slices.Equal(got, want) {
		b.t.Fatalf("the Service %s has %v, want %v", name, got, want)
	}
}

func (b *balanced) lateKubeconfig() {
	b.holder(front)
	b.nodes[0].awaitWarning("kubernetes-kubeconfig", b.nodes[1])
	b.authorize()
	b.nodes[0].awaitStatus("every node watching", func(s api.Status) bool { return len(s.Kubernetes.Watching) == len(b.nodes) })
}

func (b *balanced) withoutKubeProxy() {
	n1, n2, n3 := b.nodes[0], b.nodes[1], b.nodes[2]
	b.expose("foreign", func(s *corev1.Service) { s.Spec.LoadBalancerClass = new("example.com/other") }, n1)
	b.expose("web", func(s *corev1.Service) { s.Spec.IPFamilyPolicy = new(corev1.IPFamilyPolicyRequireDualStack) }, n1, n2)
	b.expose("local", func(s *corev1.Service) {
		s.Spec.LoadBalancerClass, s.Spec.LoadBalancerIP = new("drover"), localIP.String()
		s.Spec.ExternalTrafficPolicy = corev1.ServiceExternalTrafficPolicyLocal
	}, n3)
	b.expose("guarded", func(s *corev1.Service) {
		s.Annotations[lb.AnnotationAddress], s.Spec.LoadBalancerSourceRanges = guardedIP.String(), []string{b.client.IP().String() + "/32"}
	}, n1)
	b.expose("greedy", func(s *corev1.Service) { s.Spec.LoadBalancerIP = b.web.IP().String() }, n1)

	b.expectIngress("web", lb.ReasonServed, webIP, webIP6)
	b.expectIngress("local", lb.ReasonServed, localIP)
	b.expectIngress("guarded", lb.ReasonServed, guardedIP)
	b.expectIngress("greedy", lb.ReasonAddressRefused)
	if status := b.service("foreign").Status; len(status.LoadBalancer.Ingress)+len(status.Conditions) > 0 {
		b.t.Errorf("a Service of another class has the status %+v", status)
	}
	b.reachesPods(webIP, n1, n2)
	b.reachesPods(webIP6, n1, n2)
	b.reachesPods(localIP, n3)
	b.reachesPods(guardedIP, n1)
	if answer, err := b.from(b.observer, guardedIP).Get(); err == nil || b.askByUDP(b.observer, guardedIP) != "" {
		b.t.Errorf("a client outside loadBalancerSourceRanges is served: %+v, %v", answer, err)
	}
	b.awaitDig(b.client, front, webIP.String(), "web.default.lab.example")
	b.awaitDig(b.client, front, webIP6.String(), "web.default.lab.example", "AAAA")

	const refusal = "which is under neither `pool` nor `on_request`"
	says(b.t, n2.cli("status"), "watched by n1, n2, n3", "default/web:53-udp", "web.default.lab.example", "pending", refusal)
	says(b.t, n2.cli("events"), "the Service default/local has 198.51.100.120", refusal)
	smaller := b.file(b.render(strings.Replace(loadBalancers, "on_request: 198.51.100.120", "", 1)))
	says(b.t, n2.cli("plan", smaller), "the Service default/local loses 198.51.100.120")
	described, err := b.kube.Kubectl(b.t.Context(), "describe", "service", "greedy", "web")
	must(b.t, err)
	says(b.t, described, refusal, "198.51.100.110 (Proxy)")
}

func (b *balanced) sharedIP() {
	n1, n2, n3 := b.nodes[0], b.nodes[1], b.nodes[2]
	sharer := func(port int32) func(*corev1.Service) {
		return func(s *corev1.Service) {
			s.Annotations["metallb.io/allow-shared-ip"], s.Spec.LoadBalancerIP = "front", lastIP.String()
			s.Spec.Ports = s.Spec.Ports[:1]
			s.Spec.Ports[0].Port = port
		}
	}
	b.expose("first", sharer(80), n1)
	b.expectIngress("first", lb.ReasonServed, lastIP)
	b.expose("second", sharer(81), n2)
	b.expose("third", sharer(80), n3)
	b.expectIngress("second", lb.ReasonServed, lastIP)
	b.expectIngress("third", lb.ReasonAddressRefused)
	says(b.t, n1.cli("status"), "belongs to the Service default/first, and both have the port 80/tcp")
	b.spreadOver(b.from(b.client, lastIP), "n1")
	second := b.fromTo(b.client, lastIP, 81)
	b.spreadOver(second, "n2")

	noneFailed, noneBroke := b.probe(second), b.hold(second)
	b.do(http.MethodDelete, servicesPath+"first", nil)
	b.expectIngress("third", lb.ReasonServed, lastIP)
	b.spreadOver(b.from(b.client, lastIP), "n3")
	noneFailed()
	noneBroke()
	b.do(http.MethodDelete, servicesPath+"second", nil)
	b.do(http.MethodDelete, servicesPath+"third", nil)
}

// No controller runs here, so the slices, and with them kube-proxy, keep the dead pod.
func (b *balanced) deadMachine() {
	n1, n2, n3 := b.nodes[0], b.nodes[1], b.nodes[2]
	b.movePods("web", n1, n2, n3)
	b.expose("ported", func(s *corev1.Service) { s.Annotations[lb.AnnotationVia] = "node-ports" }, n1, n2, n3)
	b.expectIngress("ported", lb.ReasonServed, guardedIP)
	// Its drover has been down since the step before last, and its pod is still used.
	b.reachesPods(webIP, n1, n2, n3)
	b.spreadOver(b.from(b.client, guardedIP), "n1", "n2", "n3")

	n3.PowerOff()
	onN3 := func(backend api.Backend) bool { return backend.Address.Addr() == n3.IP() }
	n1.awaitStatus("the dead machine to leave the backends", func(s api.Status) bool {
		return !slices.ContainsFunc(s.Balancers, func(described api.Balancer) bool {
			return described.Name == "default/web:53-udp" && slices.ContainsFunc(described.Backends, onN3)
		})
	})
	for range 30 {
		for _, ip := range []netip.Addr{webIP, guardedIP} {
			_, err := b.from(b.client, ip).Get()
			must(b.t, err)
		}
	}
	b.reachesPods(webIP, n1, n2)
}

func (b *balanced) noPool() {
	n1 := b.nodes[0]
	n1.cli("apply", b.file(b.render("kubernetes: {kubeconfig: kubeconfig, spread: false}")))
	b.expose("early", func(*corev1.Service) {}, n1)
	b.expectIngress("early", lb.ReasonNoPool)
	b.warns(n1, "the Service default/early: drover has no addresses to give")
}

func (b *balanced) nodesByLabel() {
	label := func(n *node, value string) {
		b.do(http.MethodPatch, "/api/v1/nodes/"+n.Name, json.RawMessage(`{"metadata": {"labels": {"role": "`+value+`"}}}`))
	}
	b.warns(b.nodes[0], "picks no node")
	label(b.nodes[0], "ingress")
	label(b.nodes[2], "ingress")
	b.spreadOver(b.from(b.client, front), "n1", "n3")
	label(b.nodes[0], "other")
	b.spreadOver(b.from(b.client, front), "n3")
}

func (b *balanced) withKubeProxy() {
	n1, n2, n3 := b.nodes[0], b.nodes[1], b.nodes[2]
	noneBroke := b.hold(b.from(b.client, webIP))
	b.startKubeProxies()
	b.expose("direct", func(s *corev1.Service) {
		s.Annotations[lb.AnnotationVia], s.Spec.ExternalTrafficPolicy = "kube-proxy", corev1.ServiceExternalTrafficPolicyLocal
	}, n2)
	b.do(http.MethodPatch, servicesPath+"local", json.RawMessage(`{"metadata": {"annotations": {"drover/via": "node-ports"}}}`))
	b.awaitNodePorts("default/web:80", n1, n2, n3)
	b.awaitNodePorts("default/web:53-udp", n1, n2, n3)
	b.awaitNodePorts("default/local:80", n3)
	b.reachesPods(webIP, n1, n2)
	b.reachesPods(localIP, n3)
	for _, n := range b.nodes {
		b.served(b.from(n.Host, webIP))
	}

	b.expectIngress("direct", lb.ReasonServed, directIP)
	b.holder(directIP, n2)
	b.movePods("local", n1, n2)
	terminating := b.stream(b.from(b.client, directIP))
	b.movePods("direct", n3)
	b.awaitNodePorts("default/local:80", n1, n2)
	b.reachesPods(localIP, n1, n2)
	b.holder(directIP, n3)
	b.reachesPods(directIP, n3)
	must(b.t, terminating.Ping())
	terminating.Close()
	if peer := b.served(b.from(b.client, directIP)).Peer; peer != b.client.IP() {
		b.t.Errorf("via kube-proxy, the pod sees %s in place of the client", peer)
	}
	b.nodes[0].cli("move", "default/web", b.except(b.holder(webIP))[0].Name)
	noneBroke()
}

func (b *balanced) stuckWriter() {
	events, err := b.nodes[0].drover.Events()
	must(b.t, err)
	var writer *node
	for _, e := range events {
		if strings.HasPrefix(e.Kind.String(), "service-address") {
			writer = b.nodes[slices.IndexFunc(b.nodes, func(n *node) bool { return n.Name == e.Node })]
		}
	}
	pids, err := writer.drover.Keeper.Children(agent.Command)
	if err != nil || len(pids) != 1 {
		b.t.Fatalf("%s has the Kubernetes processes %v: %v", writer, pids, err)
	}
	must(b.t, syscall.Kill(pids[0], pause))
	b.expose("last", func(*corev1.Service) {}, b.nodes[0])
	b.expectIngress("last", lb.ReasonServed, lastIP)
	must(b.t, syscall.Kill(pids[0], syscall.SIGKILL))
	b.expose("surplus", func(*corev1.Service) {}, b.nodes[1])
	b.expectIngress("surplus", lb.ReasonPoolExhausted)
	says(b.t, writer.cli("events"), "the Kubernetes process ended, and starts again")
}

func (b *balanced) withoutAPI() {
	n1, n2 := b.nodes[0], b.nodes[1]
	noneFailed := b.probe(b.from(b.client, webIP), b.from(b.client, localIP))
	b.kube.StopAPIServer()
	n1.awaitWarning("kubernetes-unreachable", n2)
	b.holder(webIP).cli("upgrade")
	noneFailed()

	// One node alone has neither the API nor the store's quorum, but only its disk.
	for _, n := range b.nodes {
		n.kill()
	}
	n2.start()
	b.holder(webIP, n2)
	b.reachesPods(webIP, n1, n2)
	b.reachesPods(localIP, n1, n2)
	b.spreadOver(b.from(b.client, front), "n3")
	b.awaitDig(b.client, front, webIP.String(), "web.default.lab.example")
}

func (b *balanced) apiReturns() {
	n2 := b.nodes[1]
	must(b.t, b.kube.StartAPIServer(b.t.Context()))
	b.do(http.MethodDelete, servicesPath+"last", nil)
	n2.awaitWarning("kubernetes-behind", n2)
	b.nodes[0].start()
	b.expectIngress("surplus", lb.ReasonServed, lastIP)
	b.expectIngress("web", lb.ReasonServed, webIP, webIP6)
	b.reachesPods(lastIP, n2)

	b.do(http.MethodPatch, servicesPath+"guarded", json.RawMessage(`{"spec": {"type": "NodePort", "loadBalancerSourceRanges": null}}`))
	labtest.Eventually(b.t, "a Service of another type to lose its address and its condition", func() bool {
		return len(b.Holders(guardedIP)) == 0 && len(b.service("guarded").Status.Conditions) == 0
	})
}

// No API is needed to see the process follow the config, and refuse a command.
func TestTheKubernetesProcessFollowsTheConfig(t *testing.T) {
	h := prepare(t, plan{size: 1})
	n := h.nodes[0]
	const kubeconfig = "\ufeff" + `current-context: c
contexts: [{name: c, context: {cluster: c, user: u}}]
clusters: [{name: c, cluster: {server: "https://127.0.0.1:6443"}}]
users: [{name: u, user: {exec: {apiVersion: client.authentication.k8s.io/v1, command: "true", interactiveMode: Never}}}]`
	h.write("kubeconfig", strings.ReplaceAll(kubeconfig, "\n", "\r\n"))
	n.drover.Flags = append(n.drover.Flags, "--no-exec")
	n.start()
	h.settle()
	h.reload("kubernetes: {kubeconfig: $DIR/kubeconfig, pool: 198.51.100.110}")
	h.warns(n, "this node was started with --no-exec")
	h.reload("")
	labtest.Eventually(t, "the process to end", func() bool {
		pids, err := n.drover.Keeper.Children(agent.Command)
		return err == nil && len(pids) == 0
	})
	if s := n.status(); s.Kubernetes != nil || warned(s, "kubernetes-kubeconfig", n) || warned(s, "kubernetes-process", n) {
		t.Errorf("without the key, the status has %+v and %+v", s.Kubernetes, s.Warnings)
	}
}
