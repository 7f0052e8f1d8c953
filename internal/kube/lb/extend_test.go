package lb

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"drover/internal/config"
	"drover/internal/kube"
)

func (w *world) node(name string, ips ...string) *corev1.Node {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{}}}
	for _, ip := range ips {
		node.Status.Addresses = append(node.Status.Addresses, corev1.NodeAddress{Type: corev1.NodeInternalIP, Address: ip})
	}
	node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
	w.Nodes = append(w.Nodes, node)
	return node
}

// pods gives a Service a slice, from words such as 10.244.1.1@w1.
func (w *world) pods(service string, pods ...string) *discoveryv1.EndpointSlice {
	slice := &discoveryv1.EndpointSlice{
		ObjectMeta:  metav1.ObjectMeta{Namespace: "default", Labels: map[string]string{discoveryv1.LabelServiceName: service}},
		AddressType: discoveryv1.AddressTypeIPv4, Ports: []discoveryv1.EndpointPort{{Name: new("http"), Port: new(int32(8080))}},
	}
	for _, pod := range pods {
		ip, node, _ := strings.Cut(pod, "@")
		slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{Addresses: []string{ip}, NodeName: &node})
	}
	w.Slices = append(w.Slices, slice)
	return slice
}

// extended is the config of a node that has a route to 10.244.1.0/24.
func (w *world) extended() *config.Config {
	w.plan()
	return State{Content: w.Content}.On(netip.MustParseAddr("192.0.2.1"), func(ip netip.Addr) Route {
		if netip.MustParsePrefix("10.244.1.0/24").Contains(ip) {
			return Routed
		}
		return NoRoute
	}).Extend(w.cfg)
}

func (w *world) expectBackends(want string) {
	w.t.Helper()
	b := w.extended().Balancers[0]
	got := fmt.Sprintf("%s:%d", b.Check.Kind, b.Check.Port)
	for _, backend := range b.Backends {
		got += fmt.Sprintf(" %s:%d*%d", backend.IP, backend.Port, backend.Weight)
		if backend.Backup {
			got += "?"
		}
	}
	if got != want {
		w.t.Errorf("the check and the backends are\n%s, want\n%s", got, want)
	}
}

func TestTheWayToThePods(t *testing.T) {
	w := newWorld(t, pools)
	w.node("w1", "192.0.2.110", "2001:db8:1::1", "192.0.2.21") // its kubelet has taken a Service's IP
	w.node("w2", "192.0.2.22")
	w.node("w3", "192.0.2.23").Labels[corev1.LabelNodeExcludeBalancers] = ""
	web := w.add("web")
	w.pods("web", "10.244.1.1@w1", "10.244.2.1@w1", "169.254.169.254@w9", "127.0.0.1@w9")
	w.pods("web", "10.244.1.1@w1")
	w.expectBackends("tcp:0 192.0.2.21:30080*1 192.0.2.22:30080*1 10.244.1.1:8080*1?")
	web.Annotations[AnnotationVia] = "Pods"
	w.expectBackends("tcp:0 10.244.1.1:8080*1 10.244.2.1:8080*1")

	web.Spec.ExternalTrafficPolicy, web.Spec.HealthCheckNodePort = corev1.ServiceExternalTrafficPolicyLocal, 32000
	web.Annotations[AnnotationVia] = "node-ports"
	w.expectBackends("http:32000 192.0.2.21:30080*2")
	clear(web.Annotations)
	w.expectBackends("tcp:0 192.0.2.21:30080*2 10.244.1.1:8080*1?")
	w.Slices = nil
	w.expectBackends("http:32000 192.0.2.21:30080*1 192.0.2.22:30080*1")

	// The only pod terminates, and on a node that is excluded.
	w.pods("web", "10.244.3.1@w3").Endpoints[0].Conditions = discoveryv1.EndpointConditions{Ready: new(false), Terminating: new(true)}
	w.expectBackends("tcp:0 192.0.2.23:30080*1")
	w.pods("web", "10.244.2.2@w2")
	w.expectBackends("tcp:0 192.0.2.22:30080*1")
	web.Spec.Ports[0].NodePort = 0 // allocateLoadBalancerNodePorts: false
	w.expectBackends("tcp:0 10.244.2.2:8080*1")

	web.Annotations[AnnotationVia] = "kube-proxy"
	if cfg := w.extended(); len(cfg.Balancers) > 0 || cfg.Addresses[0].Check.Target != "192.0.2.1:32000" {
		t.Errorf("via kube-proxy there are %+v and %+v", cfg.Balancers, cfg.Addresses[0].Check)
	}
}

func TestPodsComeFirstWhereAllOfThemAreRouted(t *testing.T) {
	w := newWorld(t, pools)
	w.node("w1", "192.0.2.21")
	drained := w.node("w2", "192.0.2.22")
	drained.Labels[kube.DrainLabel], drained.Spec.Unschedulable = kube.DrainDone, true
	web := w.add("web")
	w.pods("web", "10.244.1.1@w1", "10.244.1.2@w1")
	w.expectBackends("tcp:0 192.0.2.21:30080*1? 10.244.1.1:8080*1 10.244.1.2:8080*1")
	for i := range 100 {
		w.pods("web", fmt.Sprintf("10.244.1.%d@w1", i+3))
	}
	if w.extended().Balancers[0].Backends[0].Backup {
		t.Error("some of many pods take all the traffic")
	}
	web.Spec.SessionAffinity = corev1.ServiceAffinityClientIP
	if b := w.extended().Balancers[0]; !b.Backends[0].Backup || b.Policy.Affinity != 3*time.Hour {
		t.Errorf("with affinity, node ports come first, or the policy is %+v", b.Policy)
	}
}

func TestADeadMachineLeavesTheBackends(t *testing.T) {
	w := newWorld(t, pools)
	first, second := netip.MustParseAddr("192.0.2.21"), netip.MustParseAddr("192.0.2.22")
	w.Members = []netip.Addr{first, second}
	w.node("w1", first.String())
	w.node("w2", "10.0.0.2", second.String())
	w.add("web")
	w.pods("web", "10.244.1.1@w1", "10.244.1.2@w2")
	w.plan()
	const all = "[{w1 192.0.2.21 0} {w2 10.0.0.2 0}] [10.244.1.1:8080 10.244.1.2:8080]"
	for _, c := range []struct {
		dead []netip.Addr
		want string
	}{{w.Members[1:], "[{w1 192.0.2.21 0}] [10.244.1.1:8080]"}, {w.Members, all}, {nil, all}} {
		s := State{Content: w.Content}.Without(c.dead).Services[0]
		if got := fmt.Sprint(s.Nodes, s.Ports[0].Pods); got != c.want {
			t.Errorf("without %v there are %s, want %s", c.dead, got, c.want)
		}
	}
}

func TestALargeClusterIsUsedInPart(t *testing.T) {
	w := newWorld(t, pools)
	for i := range 200 {
		w.node(fmt.Sprint("w", i), fmt.Sprint("10.0.0.", i+1))
	}
	w.add("web")
	w.plan()
	before := w.service("default/web").Nodes
	w.Nodes[slices.IndexFunc(w.Nodes, func(n *corev1.Node) bool { return n.Name == before[0].Name })].Status.Conditions = nil
	w.plan()
	after := w.service("default/web").Nodes
	if gone := missing(before, after); len(after) != MaxNodes || gone != missing(before[:1], nil) {
		t.Errorf("one node that is not ready displaces %s, and leaves %d", gone, len(after))
	}
}

func TestPortsThatCannotBeServedLeaveTheOthers(t *testing.T) {
	for why, port := range map[string]corev1.ServicePort{
		"only via kube-proxy":  {Port: 99, Protocol: corev1.ProtocolSCTP},
		"one of drover's own":  {Port: 7640, Protocol: corev1.ProtocolUDP},
		"has a listener there": {Port: 53, Protocol: corev1.ProtocolUDP},
	} {
		w := newWorld(t, pools+"dns: {listen: ':53'}")
		web := w.add("web")
		web.Annotations[AnnotationSendProxy], web.Spec.SessionAffinity = "v2", corev1.ServiceAffinityClientIP
		web.Spec.Ports = []corev1.ServicePort{port, {Port: 53}}
		all := w.extended().Balancers
		w.expectProblem("web", why)
		if b := all[0]; len(all) != 1 || b.Name != "default/web:53" || !b.Listen[0].Shared || b.Balance != config.Source || b.Check.SendProxy == "" {
			t.Errorf("beside %+v the balancers are %+v", port, all)
		}
	}
}

func TestNamesHideNothingThatIsWritten(t *testing.T) {
	w := newWorld(t, pools+`
dns:
  listen: :53
  zones:
    free.example: {}
    wild.example: {names: {"*.default": 192.0.2.7}}
    taken.example: {names: {web.default: 192.0.2.7}}
    wide.example: {names: {"*": 192.0.2.7}}
    dead.example: {live: false}
    split.example: {}
    2.0.192.in-addr.arpa: {}
  forward: {default.split.example: 192.0.2.53}
`)
	w.add("web")
	if got := fmt.Sprint(w.extended().DNS.Hosts); got != "[{free.example. web.default.free.example. [192.0.2.110]}]" || w.cfg.DNS.Hosts != nil {
		t.Errorf("the names are %s, and in the written config %v", got, w.cfg.DNS.Hosts)
	}
}

func TestTheConfigWinsOverAnOlderState(t *testing.T) {
	w := newWorld(t, pools)
	w.add("web")
	w.plan()
	before := w.cfg
	w.configure(strings.Replace(pools, "{", "{classless: false, ", 1))
	if said := fmt.Sprint(State{Content: w.Content}.Foresee(before, w.cfg)); !strings.Contains(said, "default/web is no longer served") {
		t.Errorf("the plan for other classes is %s", said)
	}
	for _, text := range []string{"", "kubernetes: {kubeconfig: k, pool: 192.0.2.111}", pools + "addresses: {api: 192.0.2.110}"} {
		w.configure(text)
		if cfg := (Snapshot{State: State{Content: w.Content}}).Extend(w.cfg); len(cfg.Addresses) != len(w.cfg.Addresses) || len(cfg.Balancers) > 0 {
			t.Errorf("under %q the Service is still served", text)
		}
		if said := fmt.Sprint(State{Content: w.Content}.Foresee(before, w.cfg)); !strings.Contains(said, "default/web loses 192.0.2.110") {
			t.Errorf("the plan for %q is %s", text, said)
		}
	}
}

func TestNoPortIsSharedOnABridge(t *testing.T) {
	w := newWorld(t, pools)
	w.add("web")
	w.plan()
	cfg := State{Content: w.Content}.On(netip.Addr{}, func(netip.Addr) Route { return Bridged }).Extend(w.cfg)
	if listens := cfg.Listens(); len(listens) != 1 || listens[0].Shared {
		t.Errorf("the listeners are %+v", listens)
	}
}
