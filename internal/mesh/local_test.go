package mesh

import (
	"net/netip"
	"strings"
	"testing"
)

// parseLocals reads "eth0 10.0.0.1/24 default; eth1 ...".
func parseLocals(text string) (locals []local) {
	index := map[string]int{}
	for line := range strings.SplitSeq("lo 127.0.0.1/8; "+text, ";") {
		words := strings.Fields(line)
		if index[words[0]] == 0 {
			index[words[0]] = len(index) + 1
		}
		locals = append(locals, local{
			ifname: words[0], ifindex: index[words[0]], prefix: netip.MustParsePrefix(words[1]), up: true,
			defaultRoute: strings.Contains(line, "default"), routesToSeed: strings.Contains(line, "toseed"),
			borrowed: strings.Contains(line, "borrowed"), unusable: strings.Contains(line, "tentative"),
		})
	}
	return locals
}

func addrs(texts ...string) (all []netip.Addr) {
	for _, text := range texts {
		all = append(all, netip.MustParseAddr(text))
	}
	return all
}

func TestOwnAddress(t *testing.T) {
	const two, none = "eth0 10.1.0.5/24 default; eth1 10.2.0.5/24", "invalid IP"
	network := func(p string) []netip.Prefix { return []netip.Prefix{netip.MustParsePrefix(p)} }
	for name, c := range map[string]struct {
		host  string
		clues clues
		want  string
	}{
		"network beats nodes":          {two, clues{network: network("10.2.0.0/16"), listed: addrs("10.1.0.5")}, "10.2.0.5"},
		"network is waited for":        {two, clues{network: network("10.3.0.0/16")}, none},
		"a wide network":               {"docker0 172.17.0.1/16; eth0 10.1.0.5/24", clues{network: network("0.0.0.0/0")}, "10.1.0.5"},
		"listed":                       {two, clues{listed: addrs("10.1.0.6", "10.2.0.5")}, "10.2.0.5"},
		"listed loopback":              {two, clues{listed: addrs("127.0.0.1")}, "127.0.0.1"},
		"listed IPv6":                  {"eth0 10.1.0.5/24; eth0 2001:db8::5/64", clues{listed: addrs("2001:db8::5")}, "2001:db8::5"},
		"on a seed's subnet":           {two, clues{listed: addrs("10.2.0.6")}, "10.2.0.5"},
		"routes to a seed":             {two + " toseed", clues{listed: addrs("10.9.0.6")}, "10.2.0.5"},
		"the seeds' family is awaited": {"eth0 2001:db8::5/64", clues{listed: addrs("10.1.0.6")}, none},
		"where beacons come from":      {two, clues{beacons: addrs("10.2.0.6")}, "10.2.0.5"},
		"IPv4 after an IPv6 beacon":    {"eth0 2001:db8::5/64; eth0 10.1.0.5/24", clues{beacons: addrs("2001:db8::6")}, "10.1.0.5"},
		"the default route":            {"eth0 10.1.0.5/24; eth1 10.2.0.5/24 default", clues{}, "10.2.0.5"},
		"stays put":                    {"eth0 10.1.0.5/24; eth1 10.2.0.5/24", clues{current: addrs("10.2.0.5")[0]}, "10.2.0.5"},
		"not a VM's NAT":               {"eth0 10.0.2.15/24 default; eth1 192.168.56.5/24", clues{}, "192.168.56.5"},
		"NAT if nothing else":          {"eth0 10.0.2.15/24 default", clues{}, "10.0.2.15"},
		"not for containers":           {"docker0 172.17.0.1/16; cni0 10.244.0.1/24; br-0123456789ab 172.18.0.1/16", clues{}, none},
		"OpenShift's bridge":           {"ovn-k8s-mp0 10.128.0.2/23; br-ex 10.1.0.5/24", clues{}, "10.1.0.5"},
		"never floating":               {"eth0 10.1.0.2/24", clues{floating: addrs("10.1.0.2"), listed: addrs("10.1.0.2")}, none},
		"not another's floating":       {"eth0 10.1.0.2/32 borrowed; eth0 10.1.0.5/24", clues{}, "10.1.0.5"},
		"not link-local or tentative":  {"eth0 169.254.0.5/16; eth0 fe80::5/64; eth0 2001:db8::5/64 tentative", clues{}, none},
	} {
		if got := c.clues.choose(parseLocals(c.host)).String(); got != c.want {
			t.Errorf("%s: chose %s, want %s", name, got, c.want)
		}
	}
}
