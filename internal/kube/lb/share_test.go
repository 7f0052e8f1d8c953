package lb

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"pgregory.net/rapid"

	"drover/internal/config"
	"drover/internal/lab/property"
)

func (w *world) sharer(name, annotation, key string, port int32) *corev1.Service {
	s := w.add(name)
	s.Annotations[annotation], s.Spec.Ports[0].Port = key, port
	return s
}

func (w *world) expectListens(want string) {
	w.t.Helper()
	cfg := w.extended()
	got := fmt.Sprint(len(cfg.Addresses))
	for _, b := range cfg.Balancers {
		got += fmt.Sprint(" ", b.Name, "@", b.Listen[0].Floating)
	}
	if got != want {
		w.t.Errorf("the number of addresses and the balancers are\n%s, want\n%s", got, want)
	}
}

func TestServicesWithOneKeyShareAnIP(t *testing.T) {
	w := newWorld(t, pools)
	w.sharer("tcp", "metallb.universe.tf/allow-shared-ip", "dns", 53)
	w.sharer("udp", "metallb.io/allow-shared-ip", "dns", 53).Spec.Ports[0].Protocol = corev1.ProtocolUDP
	w.sharer("web", AnnotationShare, "dns", 80).Spec.LoadBalancerIP = "192.0.2.110"
	w.expect("tcp 192.0.2.110", "udp 192.0.2.110", "web 192.0.2.110")
	w.expectListens("1 default/tcp:53@default/tcp default/udp:53-udp@default/tcp default/web:80@default/tcp")
	w.Content = Content{}
	w.remove("tcp")
	w.expect("udp 192.0.2.110", "web 192.0.2.110")
	w.expectListens("1 default/udp:53-udp@default/udp default/web:80@default/udp")
}

func TestWhoCannotShare(t *testing.T) {
	w := newWorld(t, pools)
	w.sharer("web", AnnotationShare, "key", 80)
	w.expect("web 192.0.2.110")
	for why, edit := range map[string]func(*corev1.Service){
		"both have the port 80/tcp": func(s *corev1.Service) { s.Spec.Ports[0].Port = 80 },
		"give both the annotation":  func(s *corev1.Service) { s.Annotations[AnnotationShare] = "other" },
		"with one selector": func(s *corev1.Service) {
			s.Annotations[AnnotationVia], s.Spec.ExternalTrafficPolicy = "kube-proxy", corev1.ServiceExternalTrafficPolicyLocal
		},
	} {
		late := w.sharer("late", AnnotationShare, "key", 81)
		late.Spec.LoadBalancerIP = "192.0.2.110"
		edit(late)
		w.expect("web 192.0.2.110", "late AddressRefused")
		w.expectProblem("late", why)
		late.Spec.LoadBalancerIP = ""
		w.expect("web 192.0.2.110", "late 192.0.2.111")
		w.remove("late")
		w.settle()
	}
}

func TestAnEditOfOneSharerCostsTheOtherNothing(t *testing.T) {
	w := newWorld(t, pools)
	old := w.sharer("old", AnnotationShare, "key", 80)
	w.sharer("young", AnnotationShare, "key", 443)
	w.settle()
	old.Spec.Ports = append(old.Spec.Ports, corev1.ServicePort{Port: 443})
	w.expect("old 192.0.2.110 PortRefused", "young 192.0.2.110")
	w.expectProblem("old", "the Service default/young has it")
	w.expectListens("1 default/old:80@default/old default/young:443@default/old")
	clear(old.Annotations)
	w.expect("old 192.0.2.111", "young 192.0.2.110")
}

// Whatever is edited, each IP is in one address, and each of its ports in one balancer.
func TestSharingNeverListensTwice(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		w := newWorld(t, pools)
		families := [][]corev1.IPFamily{{corev1.IPv4Protocol}, {corev1.IPv6Protocol}, {corev1.IPv4Protocol, corev1.IPv6Protocol}}
		services := []*corev1.Service{w.add("a"), w.add("b"), w.add("c"), w.add("d")}
		for range 20 {
			s := rapid.SampledFrom(services).Draw(t, "service")
			s.Annotations[AnnotationShare] = rapid.SampledFrom([]string{"", "x", "x", "y"}).Draw(t, "key")
			s.Annotations[AnnotationAddress] = rapid.SampledFrom([]string{"", "", "192.0.2.110", "192.0.2.120"}).Draw(t, "request")
			s.Spec.Ports[0].Port = rapid.Int32Range(80, 82).Draw(t, "port")
			s.Spec.IPFamilies = rapid.SampledFrom(families).Draw(t, "families")
			cfg := w.extended()
			var ips []netip.Addr
			for _, a := range cfg.Addresses {
				if slices.ContainsFunc(a.IPs, func(ip netip.Addr) bool { return slices.Contains(ips, ip) }) {
					t.Fatalf("an IP is twice in %+v", cfg.Addresses)
				}
				ips = append(ips, a.IPs...)
			}
			taken := map[config.Endpoint]bool{}
			for _, b := range cfg.Balancers {
				for _, l := range b.Listen {
					if taken[l.Endpoint] || l.Floating == "" {
						t.Fatalf("%+v is there twice, or on no address", l)
					}
					taken[l.Endpoint] = true
				}
			}
		}
	})
}
