package config

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/miekg/dns"

	"drover/internal/config/zonefile"
)

// This file serves those who add to a finished Config what no file has said, such
// as the balancers of Kubernetes Services.

// DefaultCheck is a check for which nothing is written.
func DefaultCheck() Check { return defaultCheck(CheckTCP) }

// DefaultBalancer is a balancer for which only the mode is written.
func DefaultBalancer(protocol Protocol) Balancer {
	none := &fields{}
	b := Balancer{Mode: ModeTCP, Balance: RoundRobin, Check: defaultCheck(CheckTCP), Timeouts: none.timeouts(), Policy: none.policy(protocol)}
	if protocol == UDP {
		b.Mode, b.Timeouts.Idle, b.Check = ModeUDP, defaultUDPIdle, defaultCheck(CheckUDP)
	}
	return b
}

// SetSendProxy sets how backends are greeted, by clients and by the check.
func (b *Balancer) SetSendProxy(version ProxyVersion) {
	b.Greeting.SendProxy = version
	b.Check.SendProxy = b.Greeting.checkProxy(b.Check)
}

// DNSHost is a name in a live zone, and its addresses.
type DNSHost struct {
	Zone, Name string
	IPs        []netip.Addr
}

// HostsFor puts two labels in front of each live zone's name. It leaves out a name
// that would hide anything written: a record, a wildcard, a zone or a forward.
// d may be nil.
func (d *DNS) HostsFor(labels string, ips []netip.Addr) (hosts []DNSHost) {
	if d == nil {
		return nil
	}
	for _, z := range d.Zones {
		name, err := zonefile.Name(labels, z.Name)
		if err != nil || !z.Live || dns.IsSubDomain("arpa.", z.Name) {
			continue
		}
		parent := zonefile.Parent(name)
		meets := func(other string) bool { return other == name || other == parent }
		hidden := func(rr dns.RR) bool {
			owner, kind := rr.Header().Name, rr.Header().Rrtype
			return strings.EqualFold(owner, name) || strings.EqualFold(owner, "*."+parent) || strings.EqualFold(owner, "*."+z.Name) ||
				(kind == dns.TypeNS || kind == dns.TypeDNAME) && strings.EqualFold(owner, parent)
		}
		if !slices.ContainsFunc(z.Records, hidden) &&
			!slices.ContainsFunc(d.Zones, func(z Zone) bool { return meets(z.Name) }) &&
			!slices.ContainsFunc(d.Forwards, func(f Forward) bool { return meets(f.Zone) }) {
			hosts = append(hosts, DNSHost{z.Name, name, ips})
		}
	}
	return hosts
}
