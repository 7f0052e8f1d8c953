package kubelink

import (
	"net/netip"
	"strings"
	"testing"

	"drover/internal/kube/lb"
	"drover/internal/lab/labtest"
)

func TestRoutesInTheKernel(t *testing.T) {
	labtest.Need(t, "ip")
	host := labtest.New(t).AddHost("n1")
	for _, command := range []string{
		"route replace default via 198.51.100.1",
		"route add 10.244.0.0/16 via 198.51.100.2",
		"route add blackhole 10.244.9.0/24",
		"link add br0 up type bridge",
		"address add 192.0.2.1/24 dev br0",
	} {
		host.Run("ip", strings.Fields(command)...)
	}
	var r routes
	host.Do(func() error { r.load(); return nil })
	r.read = r.read.AddDate(1, 0, 0) // outside Do, it would read this machine's
	for ip, want := range map[string]lb.Route{
		"10.244.1.1": lb.Routed, "198.51.100.110": lb.Routed, "2001:db8::110": lb.Routed,
		"10.244.9.1": lb.NoRoute, "10.245.0.1": lb.NoRoute, "192.0.2.110": lb.Bridged,
	} {
		if got := r.to(netip.MustParseAddr(ip)); got != want {
			t.Errorf("the route to %s is %d, want %d", ip, got, want)
		}
	}
}
