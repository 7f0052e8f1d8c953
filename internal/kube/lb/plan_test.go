package lb

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"

	"drover/internal/config"
	"drover/internal/lab/property"
)

const (
	head  = "cluster: lab\nnodes: 3\nsecret_file: secret\n"
	pools = `kubernetes: {kubeconfig: k, pool: [192.0.2.110-192.0.2.112, "2001:db8::/64"], on_request: 192.0.2.120}` + "\n"
)

// A world is a Kubernetes cluster and the State that follows it.
type world struct {
	t   rapid.TB
	cfg *config.Config
	View
	Content
	clock int64
}

func newWorld(t rapid.TB, text string) *world {
	w := &world{t: t}
	w.configure(text)
	return w
}

func (w *world) configure(text string) {
	w.t.Helper()
	var err error
	if w.cfg, err = config.Parse(config.Bundle{Main: []byte(head + text)}, "/etc/drover"); err != nil {
		w.t.Fatal(err)
	}
}

func (w *world) add(name string) *corev1.Service {
	w.clock++
	s := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: "default", Name: name, UID: types.UID(fmt.Sprint(w.clock)), Annotations: map[string]string{}, CreationTimestamp: metav1.Unix(w.clock, 0),
		},
		Spec: corev1.ServiceSpec{Type: corev1.ServiceTypeLoadBalancer, Ports: []corev1.ServicePort{{Name: "http", Port: 80, NodePort: 30080}}},
	}
	w.View.Services = append(w.View.Services, s)
	slices.SortFunc(w.View.Services, func(a, b *corev1.Service) int { return strings.Compare(a.Name, b.Name) })
	return s
}

func (w *world) remove(name string) {
	w.View.Services = slices.DeleteFunc(w.View.Services, func(s *corev1.Service) bool { return s.Name == name })
}

// plan makes the next State as a node would read it, and fails unless that is at rest.
func (w *world) plan() {
	w.t.Helper()
	data, err := json.Marshal(Plan(RulesOf(w.cfg), w.View, w.Content))
	w.Content = Content{}
	if err != nil || json.Unmarshal(data, &w.Content) != nil {
		w.t.Fatal(err)
	}
	if again := Plan(RulesOf(w.cfg), w.View, w.Content); !again.Equal(w.Content) {
		w.t.Fatalf("the plan does not rest:\n%+v\n%+v", w.Content, again)
	}
}

// settle plans, and writes the statuses with every address held.
func (w *world) settle() {
	w.t.Helper()
	w.plan()
	var held []netip.Addr
	for _, s := range w.Content.Services {
		held = append(held, s.IPs...)
	}
	for _, next := range Statuses(w.Content, w.View.Services, held, time.Unix(w.clock, 0)) {
		w.View.Services[slices.IndexFunc(w.View.Services, func(s *corev1.Service) bool { return s.Name == next.Name })].Status = next.Status
	}
	if due := Statuses(w.Content, w.View.Services, held, time.Unix(w.clock+1, 0)); len(due) > 0 {
		w.t.Fatalf("the status of %s does not rest", due[0].Name)
	}
	w.plan()
}

// expect settles, and compares "NAME IP... REASON" of each Service.
func (w *world) expect(want ...string) {
	w.t.Helper()
	w.settle()
	var got []string
	for _, s := range w.Content.Services {
		line := fmt.Sprint(strings.TrimPrefix(s.Name, "default/"), " ", strings.Trim(fmt.Sprint(s.IPs), "[]"), " ", s.Problem.Reason)
		got = append(got, strings.Join(strings.Fields(line), " "))
	}
	if !slices.Equal(got, want) {
		w.t.Fatalf("got  %q\nwant %q", got, want)
	}
}

func (w *world) expectProblem(name, words string) {
	w.t.Helper()
	if got := w.service("default/" + name).Problem.Message; !strings.Contains(got, words) {
		w.t.Errorf("the problem of %s is %q, want %q", name, got, words)
	}
}

func TestTheOldestGetAddressesAndAFreedOneIsUsedLast(t *testing.T) {
	w := newWorld(t, pools)
	w.add("z")
	w.add("y")
	w.expect("z 192.0.2.110", "y 192.0.2.111")
	w.remove("z")
	w.add("x")
	w.expect("y 192.0.2.111", "x 192.0.2.112")
	w.add("w")
	w.add("v")
	w.expect("y 192.0.2.111", "x 192.0.2.112", "w 192.0.2.110", "v PoolExhausted")
	w.remove("v")
	w.remove("w")
	w.remove("x")
	w.expect("y 192.0.2.111")
	w.add("w")
	w.expect("y 192.0.2.111", "w 192.0.2.110")
}

func TestRequests(t *testing.T) {
	w := newWorld(t, pools+"addresses: {api: 192.0.2.112}")
	w.Members = []netip.Addr{netip.MustParseAddr("192.0.2.120")}
	a, b := w.add("a"), w.add("b")
	b.Spec.LoadBalancerIP = "192.0.2.110"
	w.expect("a 192.0.2.111", "b 192.0.2.110")
	for request, why := range map[string]string{
		"192.0.2.110":             "belongs to the Service default/b",
		"192.0.2.112":             "is under `addresses`",
		"192.0.2.120":             "belongs to a drover node",
		"192.0.2.1":               "neither `pool` nor `on_request`",
		"192.0.2.0110":            "not an IP address",
		"2001:db8::5":             "ipFamilies lack IPv6",
		"192.0.2.110,192.0.2.111": "more than one IPv4",
	} {
		a.Annotations[AnnotationAddress] = request
		w.settle()
		w.expectProblem("a", why)
		if ips := listIPs(w.service("default/a").IPs); ips != "192.0.2.111" {
			t.Errorf("asking for %s leaves a with %q", request, ips)
		}
	}
	a.Annotations[AnnotationAddress], b.Annotations["metallb.io/loadBalancerIPs"] = " 192.0.2.110\n", "192.0.2.111"
	w.expect("a 192.0.2.110", "b 192.0.2.111")
	w.Members, a.Annotations[AnnotationAddress] = nil, "192.0.2.120"
	w.expect("a 192.0.2.120", "b 192.0.2.111")
	clear(a.Annotations)
	w.expect("a 192.0.2.110", "b 192.0.2.111")
}

func TestStatusOutlastsALostOrRestoredState(t *testing.T) {
	w := newWorld(t, pools)
	a := w.add("a")
	w.add("b")
	w.settle()
	old := w.Content
	a.Spec.LoadBalancerIP = "192.0.2.112"
	w.settle()
	a.Spec.LoadBalancerIP = ""
	for _, w.Content = range []Content{{}, old} {
		w.expect("a 192.0.2.112", "b 192.0.2.111")
	}
}

func TestClasses(t *testing.T) {
	w := newWorld(t, pools)
	other := w.add("other")
	other.Spec.LoadBalancerClass = new("example.com/other")
	other.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{IP: "192.0.2.110"}}
	w.add("named").Spec.LoadBalancerClass = new("drover")
	plain := w.add("plain")
	w.add("inner").Spec.Type = corev1.ServiceTypeClusterIP
	w.expect("named 192.0.2.111", "plain 192.0.2.112")
	shown := *plain.Status.DeepCopy()

	w.configure(strings.Replace(pools, "{", "{classless: false, ", 1))
	w.expect("named 192.0.2.111")
	if len(plain.Status.LoadBalancer.Ingress)+len(plain.Status.Conditions) > 0 || len(other.Status.LoadBalancer.Ingress) != 1 {
		t.Errorf("the statuses are %+v and %+v", plain.Status, other.Status)
	}
	plain.Status = shown
	plain.Status.LoadBalancer.Ingress[0].IP = "198.51.100.1"
	w.settle()
	if len(plain.Status.Conditions) != 1 {
		t.Error("what another drover cluster wrote is gone")
	}
}

func TestWithNoPoolAServiceIsToldUntilAnotherServesIt(t *testing.T) {
	w := newWorld(t, pools)
	moved := w.add("moved")
	w.expect("moved 192.0.2.110")
	w.configure("kubernetes: {kubeconfig: k}")
	web := w.add("web")
	w.add("other").Spec.LoadBalancerClass = new("example.com/other")
	w.expect()
	w.Overdue = time.Unix(w.clock+1, 0)
	w.expect("web NoPool")
	if served := (State{Content: w.Content}).Served(w.cfg); reasonOf(web) != ReasonNoPool || len(served) != 1 {
		t.Errorf("the Service has %+v, and the status %+v", web.Status, served)
	}
	web.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{IP: "203.0.113.1"}}
	w.expect()
	if reasonOf(web) != "" || len(web.Status.LoadBalancer.Ingress) != 1 || len(moved.Status.LoadBalancer.Ingress) != 1 {
		t.Errorf("beside another balancer, the statuses are %+v and %+v", web.Status, moved.Status)
	}
}

func TestDualStack(t *testing.T) {
	w := newWorld(t, pools)
	for _, policy := range []corev1.IPFamilyPolicy{corev1.IPFamilyPolicyPreferDualStack, corev1.IPFamilyPolicyRequireDualStack} {
		s := w.add(string(policy[:1]))
		s.Spec.IPFamilies, s.Spec.IPFamilyPolicy = []corev1.IPFamily{corev1.IPv6Protocol, corev1.IPv4Protocol}, &policy
	}
	w.expect("P 2001:db8::1 192.0.2.110", "R 2001:db8::2 192.0.2.111")
	w.configure("kubernetes: {kubeconfig: k, pool: 192.0.2.110-192.0.2.112}")
	w.expect("P 192.0.2.110", "R 192.0.2.111 PoolExhausted")
}

func TestAMistakeNeverOpensAServiceToStrangers(t *testing.T) {
	w := newWorld(t, pools)
	served := w.add("served")
	served.Annotations[corev1.AnnotationLoadBalancerSourceRangesKey] = "10.1.2.3/8, 192.0.2.0/24"
	w.settle()
	fresh := w.add("fresh")
	fresh.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{IP: "192.0.2.111"}}
	served.Spec.LoadBalancerSourceRanges, fresh.Spec.LoadBalancerSourceRanges = []string{"010.0.0.0/8"}, []string{"010.0.0.0/8"}
	w.expect("served 192.0.2.110 InvalidSetting", "fresh InvalidSetting")
	if got := fmt.Sprint(w.service("default/served").Allow); got != "[10.0.0.0/8 192.0.2.0/24]" {
		t.Errorf("it allows %s", got)
	}
}

func TestLimits(t *testing.T) {
	w := newWorld(t, "addresses: {api: 192.0.2.100}\nkubernetes: {kubeconfig: k, pool: 10.0.0.0/8}")
	w.add("wide").Spec.Ports = make([]corev1.ServicePort, MaxListeners+1)
	for i := range config.MaxAddresses {
		w.add(fmt.Sprint("s", i))
	}
	w.plan()
	w.expectProblem("wide", "at most 512 ports")
	w.expectProblem("s127", "at most 128 floating addresses")
	snapshot := Snapshot{State: State{Content: w.Content}}
	w.configure("addresses: {api: 192.0.2.100, more: 192.0.2.101}\nkubernetes: {kubeconfig: k, pool: 10.0.0.0/8}")
	if got := len(snapshot.Extend(w.cfg).Addresses); got != config.MaxAddresses {
		t.Errorf("under a newer config there are %d addresses", got)
	}
}

// Whoever may make Services must not make the State too large for the store.
func TestServicesWithNoAddressTakeLittleRoom(t *testing.T) {
	w := newWorld(t, pools)
	ranges := slices.Repeat([]string{"2001:db8:aaaa:bbbb:cccc:dddd:eeee:ffff/128"}, maxSourceRanges)
	ports := slices.Repeat([]corev1.ServicePort{{Port: 10000, NodePort: 30080}}, MaxListeners+1)
	for i := range maxWaiting {
		s := w.add(fmt.Sprint("s", i))
		s.Spec.Ports, s.Spec.LoadBalancerSourceRanges = ports, ranges
	}
	if data, err := json.Marshal(Plan(RulesOf(w.cfg), w.View, Content{})); err != nil || len(data) > 256<<10 {
		t.Errorf("the State has %d bytes: %v", len(data), err)
	}
}

func TestAnAddressIsShownOnceItIsHeld(t *testing.T) {
	w := newWorld(t, pools)
	web := w.add("web")
	w.plan()
	status := Statuses(w.Content, w.View.Services, nil, time.Now())[0].Status
	if len(status.LoadBalancer.Ingress) > 0 || status.Conditions[0].Reason != ReasonNoHolder {
		t.Errorf("with no holder the status is %+v", status)
	}
	w.settle()
	web.Status.LoadBalancer.Ingress[0].IPMode = nil // as an old API server leaves it
	if due := Statuses(w.Content, w.View.Services, nil, time.Now()); len(due) > 0 {
		t.Errorf("a failover changes the status to %+v", due[0].Status)
	}
}

// Whatever is done to the Services, and whether or not statuses are written in
// between, no IP has two owners and a Service that is left alone keeps its own.
func TestAddressesAreUniqueAndStable(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		w := newWorld(t, pools)
		requests := rapid.SampledFrom([]string{"", "", "192.0.2.110", "192.0.2.111", "192.0.2.120", "192.0.2.9", "junk"})
		for range 30 {
			name, before := rapid.SampledFrom([]string{"a", "b", "c", "d", "e"}).Draw(t, "name"), w.Content
			if i := slices.IndexFunc(w.View.Services, func(s *corev1.Service) bool { return s.Name == name }); i < 0 {
				w.add(name).Annotations[AnnotationAddress] = requests.Draw(t, "request")
			} else if rapid.Bool().Draw(t, "remove") {
				w.remove(name)
			} else {
				w.View.Services[i].Annotations[AnnotationAddress] = requests.Draw(t, "request")
			}
			w.plan()
			if rapid.Bool().Draw(t, "write") {
				w.settle()
			}
			owners := map[netip.Addr]bool{}
			for _, s := range w.Content.Services {
				for _, ip := range s.IPs {
					if owners[ip] || !w.cfg.Kubernetes.Grants(ip) {
						t.Fatalf("%s has %s in %+v", s.Name, ip, w.Content)
					}
					owners[ip] = true
				}
				was := before.service(s.Name)
				if s.Name != "default/"+name && was.Name != "" && was.Problem.Reason == "" && !slices.Equal(was.IPs, s.IPs) {
					t.Fatalf("a change of %s moves %s from %v to %v", name, s.Name, was.IPs, s.IPs)
				}
			}
		}
	})
}
