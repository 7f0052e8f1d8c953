package addons

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/miekg/dns"

	"drover/internal/config"
	"drover/internal/phrase"
)

// customFolder is where the pods have the user's ConfigMap.
const customFolder = "/etc/coredns-custom"

// A Stub is a zone that cluster DNS asks certain servers for.
type Stub struct {
	Zone    string // absolute
	Servers []netip.AddrPort
}

// StubsOf lets pods resolve the zones and forwards of drover's own DNS.
func StubsOf(cfg *config.Config) (stubs []Stub) {
	cluster := cfg.KubeCluster()
	if cluster == nil || cfg.DNS == nil {
		return nil
	}
	var own []netip.AddrPort
	for _, l := range cfg.DNS.Listen {
		switch {
		case l.Protocol != config.UDP:
		case l.Covers(cluster.API.Addr()):
			own = append(own, netip.AddrPortFrom(cluster.API.Addr(), l.Addr.Port()))
		default:
			own = append(own, l.Addr)
		}
	}
	add := func(zone string, servers []netip.AddrPort) {
		// Pods have IPv4 only, and a loopback of their own. The Service would be a loop.
		servers = slices.DeleteFunc(slices.Clone(servers), func(at netip.AddrPort) bool {
			return !at.Addr().Is4() || at.Addr().IsLoopback() || at.Addr().IsUnspecified() || at.Addr() == cluster.DNSAddr()
		})
		// In a Corefile, a name with a slash is a subnet.
		if len(servers) > 0 && !dns.IsSubDomain(config.KubeDomain+".", zone) && !strings.ContainsAny(zone, `/*\`) {
			stubs = append(stubs, Stub{zone, servers[:min(len(servers), maxServers)]})
		}
	}
	for _, zone := range cfg.DNS.Zones {
		add(zone.Name, own)
	}
	for _, forward := range cfg.DNS.Forwards {
		if slices.ContainsFunc(forward.Upstreams, func(at netip.AddrPort) bool { return at.Addr().IsLoopback() || at.Addr().Is6() }) {
			add(forward.Zone, own)
		} else {
			add(forward.Zone, forward.Upstreams)
		}
	}
	return stubs
}

// maxServers is what the forward plugin takes.
const maxServers = 15

// corefile suits CoreDNS 1.8.4 and later.
//
// A node's resolv.conf may name a loopback address, which in the pod is CoreDNS itself. The
// acl refuses those queries. The plugin loop would end the process, and the cluster's names with it.
func corefile(cluster *config.KubeCluster, stubs []Stub) string {
	const kubernetes = `    kubernetes ` + config.KubeDomain + ` in-addr.arpa ip6.arpa {
        pods insecure
        fallthrough in-addr.arpa ip6.arpa
        ttl 5
    }
`
	upstream := "/etc/resolv.conf"
	var others strings.Builder
	for _, stub := range stubs {
		servers := phrase.Join(stub.Servers, " ")
		if stub.Zone == "." {
			upstream = servers
			continue
		}
		fmt.Fprintf(&others, "%s:53 {\n    errors\n", stub.Zone)
		if hidesCluster(cluster, stub.Zone) {
			others.WriteString(kubernetes)
		}
		fmt.Fprintf(&others, "    forward . %s {\n        policy sequential\n        max_concurrent 1000\n    }\n}\n", servers)
	}
	return `# drover keeps this file. Your own lines go in the ConfigMap ` + customName + `.
.:53 {
    errors
    health {
        lameduck 10s
    }
    ready
    acl {
        block net 127.0.0.0/8 ::1/128
    }
` + kubernetes + `    prometheus :9153
    forward . ` + upstream + ` {
        max_concurrent 1000
    }
    cache 30
    loadbalance
    import ` + customFolder + `/*.override
}
` + others.String() + `import ` + customFolder + "/*.server\n"
}

// hidesCluster reports whether some of the cluster's own names lie in a zone.
func hidesCluster(cluster *config.KubeCluster, zone string) bool {
	if dns.IsSubDomain(zone, config.KubeDomain+".") {
		return true
	}
	return slices.ContainsFunc([]netip.Prefix{cluster.Services, cluster.Pods}, func(subnet netip.Prefix) bool {
		reverse, _ := dns.ReverseAddr(subnet.Addr().String())
		return dns.IsSubDomain(zone, reverse)
	})
}
