package dns

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/miekg/dns"

	"drover/internal/config"
	"drover/internal/config/zonefile"
)

// liveTTL bounds the TTL of what can change without a reload, denials included.
const liveTTL = 5

// Node is a machine of the cluster.
type Node struct {
	Name string
	Addr netip.Addr
	Down bool
}

// Service is a scheduled service.
type Service struct {
	Name  string
	Ready []Replica
	// Others have a place but take no clients. They get only their own names,
	// by which their peers find them. Of two with one index, the first counts.
	Others []Replica
}

// Replica is one running copy of a service.
type Replica struct {
	Index int
	Addr  netip.Addr
	Ports []Port
}

// Port is a TCP port of a replica.
type Port struct {
	Name   string // may be empty
	Number uint16
}

// current keeps one node for each name and for each address. A node that is down
// stays, unless one that is up has taken its name or its DHCP lease.
func current(nodes []Node) (kept []Node) {
	nodes = slices.SortedFunc(slices.Values(nodes), func(a, b Node) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), a.Addr.Compare(b.Addr))
	})
	names, addrs := map[string]bool{}, map[netip.Addr]bool{}
	for _, down := range []bool{false, true} {
		for _, n := range nodes {
			n.Name, n.Addr = strings.ToLower(n.Name), n.Addr.Unmap().WithZone("")
			if n.Down == down && n.Addr.IsValid() && !names[n.Name] && !addrs[n.Addr] {
				names[n.Name], addrs[n.Addr] = true, true
				kept = append(kept, n)
			}
		}
	}
	slices.SortFunc(kept, func(a, b Node) int { return cmp.Compare(a.Name, b.Name) })
	return kept
}

// maker collects the records that drover adds to a zone.
type maker struct {
	zone    config.Zone
	records []dns.RR
	empty   []string        // names that exist even with no record
	hosts   map[string]bool // names that have been given addresses
}

// hostName puts labels that come from outside the config under a name. It
// refuses those that would mean something else than themselves.
func hostName(labels, parent string) (string, bool) {
	labels = strings.ToLower(labels)
	if strings.Trim(labels, "abcdefghijklmnopqrstuvwxyz0123456789-_.") != "" || strings.HasSuffix(labels, ".") {
		return "", false
	}
	name, err := zonefile.Name(labels, parent)
	return name, err == nil
}

func header(name string, kind uint16, ttl uint32) dns.RR_Header {
	return dns.RR_Header{Name: name, Rrtype: kind, Class: dns.ClassINET, Ttl: ttl}
}

func (m *maker) header(name string, kind uint16) dns.RR_Header {
	return header(name, kind, min(m.zone.TTL, liveTTL))
}

// addHost gives a name its addresses, unless it has been given others.
func (m *maker) addHost(name string, ips ...netip.Addr) bool {
	if m.hosts[name] {
		return false
	} else if m.hosts == nil {
		m.hosts = map[string]bool{}
	}
	m.hosts[name] = true
	for _, ip := range slices.Compact(slices.SortedFunc(slices.Values(ips), netip.Addr.Compare)) {
		if ip.Is4() {
			m.records = append(m.records, &dns.A{Hdr: m.header(name, dns.TypeA), A: ip.AsSlice()})
		} else if ip.Is6() {
			m.records = append(m.records, &dns.AAAA{Hdr: m.header(name, dns.TypeAAAA), AAAA: ip.AsSlice()})
		}
	}
	return true
}

func (m *maker) addNodes(nodes []Node) {
	for _, n := range nodes {
		if name, ok := hostName(n.Name, m.zone.Name); ok {
			m.addHost(name, n.Addr)
		}
	}
}

func (m *maker) addHosts(hosts []config.DNSHost) {
	for _, h := range hosts {
		if h.Zone == m.zone.Name {
			m.addHost(h.Name, h.IPs...)
		}
	}
}

// addServices makes SERVICE, INDEX.SERVICE and _PORT._tcp.SERVICE. A service with
// no ready replica still exists, so that no wildcard answers in its place.
func (m *maker) addServices(services []Service) {
	for _, s := range services {
		var ips []netip.Addr
		for _, r := range s.Ready {
			ips = append(ips, r.Addr)
		}
		if name, ok := hostName(s.Name, m.zone.Name); ok && m.addHost(name, ips...) {
			m.empty = append(m.empty, name)
			for _, r := range s.Ready {
				m.addReplica(name, r)
			}
			for _, r := range s.Others {
				m.addReplica(name, Replica{Index: r.Index, Addr: r.Addr})
			}
		}
	}
}

func (m *maker) addReplica(service string, r Replica) {
	host, ok := hostName(fmt.Sprint(r.Index), service)
	if !ok || !m.addHost(host, r.Addr) {
		return
	}
	add := func(name string, port Port) {
		m.records = append(m.records, &dns.SRV{Hdr: m.header(name, dns.TypeSRV), Weight: 1, Port: port.Number, Target: host})
	}
	for i, port := range r.Ports {
		if i == 0 {
			add(service, port)
		}
		if name, ok := hostName("_"+port.Name+"._tcp", service); ok && port.Name != "" {
			add(name, port)
		}
	}
}

// addServer makes the zone's NS record, and the addresses of the name in it.
func (m *maker) addServer(name string, ips []netip.Addr, nodes []Node) {
	if _, err := zonefile.Name(name, "."); err != nil {
		name = m.zone.Name
	}
	m.records = append(m.records, &dns.NS{Hdr: header(m.zone.Name, dns.TypeNS, m.zone.TTL), Ns: name})
	if len(ips) == 0 {
		for _, n := range nodes {
			ips = append(ips, n.Addr)
		}
	}
	m.addHost(name, ips...)
}
