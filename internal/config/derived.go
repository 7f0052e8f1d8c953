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

// DefaultHTTPBalancer is DefaultBalancer in mode http.
func DefaultHTTPBalancer() Balancer {
	b := DefaultBalancer(TCP)
	b.Mode, b.Handling.Protocol = ModeHTTP, BackendAuto
	b.HTTP = HTTP{Forwarded: ForwardedReplace, Retries: defaultRetries}
	return b
}

// RedirectToHTTPS is what `redirect: https` gives.
func RedirectToHTTPS(status int) *Redirect {
	return &Redirect{To: Template{{Text: "https://"}, {Variable: VarHostname}, {Variable: VarURI}}, Status: status, PlainOnly: true}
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
		if err == nil && d.hasRoom(z, name) {
			hosts = append(hosts, DNSHost{z.Name, name, ips})
		}
	}
	return hosts
}

// HostNamed gives a whole name, or a wildcard, its place in a live zone, as HostsFor does.
// It leaves to drover the zone's server, and the names of services and their replicas.
func (c *Config) HostNamed(host string, ips []netip.Addr) (hosts []DNSHost) {
	name := dns.Fqdn(host)
	if _, valid := dns.IsDomainName(name); c.DNS == nil || !valid {
		return nil
	}
	for _, z := range c.DNS.Zones {
		ofService := func(s Service) bool { return dns.IsSubDomain(zonefile.Child(s.Name, z.Name), name) }
		if name != zonefile.Child("ns", z.Name) && !slices.ContainsFunc(c.Services, ofService) && c.DNS.hasRoom(z, name) {
			hosts = append(hosts, DNSHost{z.Name, name, ips})
		}
	}
	return hosts
}

// hasRoom reports whether a name can be added to a zone, and hide nothing written.
func (d *DNS) hasRoom(z Zone, name string) bool {
	if !z.Live || dns.IsSubDomain("arpa.", z.Name) || name == z.Name || !dns.IsSubDomain(z.Name, name) {
		return false
	}
	var way, wildcards []string // from the name up to the apex, which is left out
	for at := name; at != z.Name; at = zonefile.Parent(at) {
		way, wildcards = append(way, at), append(wildcards, zonefile.Child("*", zonefile.Parent(at)))
	}
	among := func(names []string, other string) bool {
		return slices.ContainsFunc(names, func(name string) bool { return strings.EqualFold(name, other) })
	}
	hidden := func(rr dns.RR) bool {
		owner, kind := rr.Header().Name, rr.Header().Rrtype
		return strings.EqualFold(owner, name) || among(wildcards, owner) || (kind == dns.TypeNS || kind == dns.TypeDNAME) && among(way, owner)
	}
	return !slices.ContainsFunc(z.Records, hidden) &&
		!slices.ContainsFunc(d.Zones, func(z Zone) bool { return among(way, z.Name) }) &&
		!slices.ContainsFunc(d.Forwards, func(f Forward) bool { return among(way, f.Zone) })
}
