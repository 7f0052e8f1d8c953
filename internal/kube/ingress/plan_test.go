package ingress

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"drover/internal/lab/pki"
)

func testKeys(seeds ...byte) (keys Keys) {
	for _, seed := range seeds {
		keys = append(keys, slices.Repeat([]byte{seed}, 32))
	}
	return keys
}

// object has a rule for each HOST/PATH, to the Service web, and the Secret tls.
func object(namespace, name string, urls ...string) *networkingv1.Ingress {
	o := &networkingv1.Ingress{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}}
	o.Spec.TLS = []networkingv1.IngressTLS{{SecretName: "tls"}}
	for _, url := range urls {
		host, path, _ := strings.Cut(url, "/")
		backend := networkingv1.IngressBackend{Service: &networkingv1.IngressServiceBackend{Name: "web", Port: networkingv1.ServiceBackendPort{Number: 80}}}
		o.Spec.Rules = append(o.Spec.Rules, networkingv1.IngressRule{Host: host, IngressRuleValue: networkingv1.IngressRuleValue{
			HTTP: &networkingv1.HTTPIngressRuleValue{Paths: []networkingv1.HTTPIngressPath{{Path: "/" + path, Backend: backend}}},
		}})
	}
	return o
}

// viewOf takes the oldest first.
func viewOf(objects ...*networkingv1.Ingress) View {
	view := View{Ingresses: objects, Keys: testKeys(1), Pods: func(*corev1.Service, corev1.ServicePort) []netip.AddrPort {
		return []netip.AddrPort{netip.MustParseAddrPort("10.244.0.2:80")}
	}}
	for _, namespace := range []string{"a", "b"} {
		view.Services = append(view.Services, &corev1.Service{
			ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "web"}, Spec: corev1.ServiceSpec{Ports: []corev1.ServicePort{{Port: 80, Protocol: corev1.ProtocolTCP}}},
		})
	}
	return view
}

func secretIn(namespace string) *corev1.Secret {
	pem := pki.NewAuthority("test").Issue("x.example").PEM()
	return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "tls"}, Data: map[string][]byte{corev1.TLSCertKey: pem, corev1.TLSPrivateKeyKey: pem}}
}

func TestAnEditOfAnOlderIngressTakesNothing(t *testing.T) {
	owner := object("b", "young", "shop.example/", "*.apps.example/", "/shared")
	last := Plan(viewOf(object("a", "old", "old.example/"), owner), Table{})
	greedy := []string{"shop.example/pay", "a.apps.example/", "*.apps.example/x", "/shared"}
	for i := range 2 * MaxRules {
		greedy = append(greedy, fmt.Sprintf("h%d.example/", i), fmt.Sprintf("/p%d", i))
	}
	next := Plan(viewOf(object("a", "old", greedy...), owner), last)
	for _, rule := range last.Rules {
		if rule.Namespace == "b" && !slices.Contains(next.Rules, rule) {
			t.Errorf("%+v is lost", rule)
		}
	}
	if has(next.Hosts, "a.apps.example") || len(next.Hosts) != MaxHosts || len(next.Rules) != MaxRules {
		t.Errorf("there are %d hosts and %d rules, and a.apps.example is %+v", len(next.Hosts), len(next.Rules), next.Hosts["a.apps.example"])
	}
	if freed := Plan(viewOf(object("a", "old", "shop.example/")), last); freed.Hosts["shop.example"].Namespace != "a" {
		t.Errorf("a host is not free once its Ingress is gone: %+v", freed.Hosts)
	}
}

func TestAnyHistorySettlesAndKeepsNamespacesApart(t *testing.T) {
	hosts := []string{"", "x.example", "y.example", "*.example", "a.x.example", "*.x.example"}
	secrets := []*corev1.Secret{secretIn("a"), secretIn("b")}
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		var last Table
		for range 4 {
			view := viewOf()
			for i := range 4 {
				var urls []string
				for range random.IntN(3) {
					urls = append(urls, hosts[random.IntN(len(hosts))]+[]string{"/", "/p", "/p/", "/(.*)"}[random.IntN(4)])
				}
				o := object([]string{"a", "b"}[random.IntN(2)], fmt.Sprint("i", i), urls...)
				if len(urls) == 0 || random.IntN(3) == 0 {
					o.Spec.DefaultBackend = &object("", "", "").Spec.Rules[0].HTTP.Paths[0].Backend
				}
				view.Ingresses = append(view.Ingresses, o)
			}
			view.Secrets = secrets[random.IntN(3):]
			next := Plan(view, last)
			stored, _ := json.Marshal(next)
			last = Table{}
			if err := json.Unmarshal(stored, &last); err != nil || !reflect.DeepEqual(Plan(view, last), last) {
				again, _ := json.Marshal(Plan(view, last))
				t.Fatalf("seed %d does not settle (%v):\n%s\n%s", seed, err, stored, again)
			}
			for _, route := range next.Balancer(nil).Routes {
				for _, host := range route.Hosts {
					owner := next.Hosts[host]
					foreign := func(name string) bool { return name != "" && !strings.HasPrefix(name, owner.Namespace+"/") }
					if foreign(route.Name) || foreign(owner.Secret) {
						t.Fatalf("seed %d: %s is %+v, and leads to %s", seed, host, owner, route.Name)
					}
				}
			}
		}
	}
}

func TestSecretsFollowARotationOfTheClustersSecret(t *testing.T) {
	view := viewOf(object("a", "web", "x.example/"))
	view.Secrets = []*corev1.Secret{secretIn("a")}
	want := view.Secrets[0].Data[corev1.TLSPrivateKeyKey]
	first := Plan(view, Table{})
	if len(first.Open(testKeys(2), nil)) > 0 || !slices.Equal(first.Open(testKeys(2), first.Open(testKeys(1), nil))["a/tls"].Key, want) {
		t.Error("another key must open nothing, and close nothing that is open")
	}
	view.Keys = testKeys(2, 1)
	if !reflect.DeepEqual(Plan(view, first), first) {
		t.Error("a node that has switched must agree with one that has not")
	}
	view.Keys = testKeys(2)
	if got := Plan(view, first).Open(testKeys(2), nil)["a/tls"].Key; !slices.Equal(got, want) {
		t.Errorf("the key is not sealed anew: %q", got)
	}
	view.Secrets = nil
	if gone := Plan(view, first); gone.Secrets != nil {
		t.Error("a deleted Secret stays")
	}
}

func TestAnExpiredCertificateIsTold(t *testing.T) {
	view := viewOf(object("a", "web", "x.example/"))
	view.Secrets = []*corev1.Secret{secretIn("a")}
	table := Plan(view, Table{})
	now, later := table.ComplaintsAt(time.Now()), table.ComplaintsAt(time.Now().AddDate(1, 0, 0))
	if len(now) > 0 || len(later) != 1 || !strings.Contains(later[0].Message, "a/tls expired") {
		t.Errorf("now there is %v, and in a year %v", now, later)
	}
}

func TestClasslessIngressesGoToTheDefaultClass(t *testing.T) {
	classless, annotated := object("a", "classless"), object("a", "annotated")
	annotated.Annotations, annotated.Spec.IngressClassName = map[string]string{classAnnotation: "nginx"}, new("drover")
	all, theirs := []*networkingv1.Ingress{annotated, classless}, []*networkingv1.IngressClass{Class("nginx", nil)}
	if ours := OfClass("drover", []*networkingv1.IngressClass{Class("drover", nil)}, all); len(ours) != 1 || ours[0] != classless {
		t.Errorf("as the default, drover serves %v", ours)
	}
	if ours := OfClass("drover", append(theirs, Class("drover", theirs)), all); len(ours) > 0 {
		t.Errorf("beside another default, drover serves %v", ours)
	}
}
