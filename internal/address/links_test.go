package address

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"drover/internal/config"
)

func TestLocate(t *testing.T) {
	newLink := func(name string, up bool, own ...string) *hostInterface {
		l := &hostInterface{name: name, up: up}
		for _, p := range own {
			l.own = append(l.own, netip.MustParsePrefix(p))
		}
		return l
	}
	links := []*hostInterface{
		newLink("wide", true, "10.0.0.5/8", "fe80::1/64"),
		newLink("eth0", true, "198.51.100.11/24", "10.1.0.5/16", "2001:db8::11/64", "fe80::2/64"),
		newLink("idle", false, "198.51.100.12/25", "192.0.2.5/24"),
	}
	for _, c := range []struct{ ips, iface, want string }{
		{"198.51.100.100", "", "198.51.100.100/24 eth0"}, // an interface that is up wins
		{"10.1.0.100", "", "10.1.0.100/16 eth0"},         // then the narrower subnet
		{"192.0.2.100", "", "192.0.2.100/24 idle"},
		{"10.1.0.100", "wide", "10.1.0.100/8 wide"},
		{"203.0.113.7", "eth0", "203.0.113.7/32 eth0"},
		{"203.0.113.7 2001:db8::100 fe80::100", "", "203.0.113.7/32 eth0 2001:db8::100/128 eth0 fe80::100/128 eth0"},
		{"10.2.0.100 198.51.100.100", "", "10.2.0.100/8 wide 198.51.100.100/24 eth0"},
		{"203.0.113.7", "", "none of its interfaces has an address in the subnet of 203.0.113.7; if that is meant, set `interface`"},
		{"198.51.100.100 203.0.113.7", "203.0.113.7=wide", "198.51.100.100/24 eth0 203.0.113.7/32 wide"},
		{"10.1.0.100 10.1.0.101", "10.1.0.100=wide", "10.1.0.100/8 wide 10.1.0.101/16 eth0"},
		{"10.1.0.100", "10.1.0.100=eth9", `it has no interface "eth9"`},
		{"198.51.100.100", "eth9", `it has no interface "eth9"`},
	} {
		a := config.Address{Interface: c.iface}
		if ip, name, own := strings.Cut(c.iface, "="); own {
			a = config.Address{Interfaces: map[netip.Addr]string{netip.MustParseAddr(ip): name}}
		}
		for ip := range strings.FieldsSeq(c.ips) {
			a.IPs = append(a.IPs, netip.MustParseAddr(ip))
		}
		sites, err := locate(a, links)
		var got []string
		for _, s := range sites {
			got = append(got, fmt.Sprint(s.prefix, " ", s.link.name))
		}
		if err != nil {
			got = []string{err.Error()}
		}
		if got := strings.Join(got, " "); got != c.want {
			t.Errorf("%s on %q:\n got %s\nwant %s", c.ips, c.iface, got, c.want)
		}
	}
}
