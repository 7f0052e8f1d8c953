package dns

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	"github.com/miekg/dns"

	"drover/internal/config"
	"drover/internal/config/zonefile"
	"drover/internal/dns/forward"
	"drover/internal/dns/zone"
)

// settings is what follows from the config alone. It may be large, so it is
// shared by the views that differ in nodes and services.
type settings struct {
	config.DNS
	written  []*zone.Zone // one for each of Zones
	routes   map[string]*forward.Route
	pointers pointers
	// servers is where the name server answers. If empty, that is on each node.
	servers []netip.Addr
	cluster []netip.Addr // the founders and the floating addresses
}

func newSettings(cfg *config.Config) *settings {
	if cfg.DNS == nil {
		return &settings{}
	}
	s := &settings{DNS: *cfg.DNS, pointers: writtenPointers(cfg), cluster: clusterAddresses(cfg)}
	for _, z := range s.Zones {
		s.written = append(s.written, zone.New(z.Name, z.Records))
	}
	for _, l := range s.Listen {
		if ip := l.Addr.Addr(); !ip.IsUnspecified() && !ip.IsLoopback() && !slices.Contains(s.servers, ip) {
			s.servers = append(s.servers, ip)
		}
	}
	return s
}

// view is all that a query needs. It is replaced, never changed.
type view struct {
	*settings
	zones map[string]*served
	// nodePointers win over those of the settings.
	nodePointers pointers
	members      map[netip.Addr]bool // the addresses of the cluster and its nodes
}

// served is a zone with the records that drover adds.
type served struct {
	*zone.Zone
	config config.Zone
	added  []dns.RR // except the SOA
	serial uint32   // of an SOA that drover makes
}

func newView(s *settings, nodes []Node, services []Service, last *view, now time.Time) *view {
	v := &view{settings: s, zones: map[string]*served{}, nodePointers: pointers{}, members: map[netip.Addr]bool{}}
	nodes = current(nodes)
	for _, ip := range s.cluster {
		v.members[ip] = true
	}
	for _, n := range nodes {
		v.members[n.Addr] = true
	}
	for i, c := range s.Zones {
		if c.Live && c.Reverse && !isReverse(c.Name) {
			v.nodePointers.addNodes(c, s.written[i], nodes)
		}
	}
	for i, c := range s.Zones {
		m := maker{zone: c}
		switch {
		case c.Live && isReverse(c.Name):
			m.records = v.pointersWithin(c.Name)
		case c.Live:
			m.addNodes(nodes)
			m.addServices(services)
			m.addHosts(s.Hosts)
		}
		server := zonefile.Child("ns", c.Name)
		if s.written[i].Takes(c.Name, dns.TypeNS) {
			m.addServer(server, s.servers, nodes)
		}
		z := &served{config: c, added: m.records}
		var before *served
		if last != nil {
			before = last.zones[c.Name]
		}
		z.serial = z.nextSerial(before, now)
		z.Zone = s.written[i].With(append(slices.Clip(m.records), newSOA(c.Name, server, c.TTL, z.serial)), m.empty)
		v.zones[c.Name] = z
	}
	return v
}

// nextSerial is the time of the last change, so that it rises also across a
// restart and from one node to another.
func (z *served) nextSerial(before *served, now time.Time) uint32 {
	same := func(a, b dns.RR) bool { return a == b || dns.IsDuplicate(a, b) && a.Header().Ttl == b.Header().Ttl }
	switch {
	case before == nil:
		return uint32(now.Unix())
	case slices.EqualFunc(z.added, before.added, same) && slices.EqualFunc(z.config.Records, before.config.Records, same):
		return before.serial
	}
	return max(uint32(now.Unix()), before.serial+1)
}

func newSOA(apex, server string, ttl, serial uint32) dns.RR {
	const day = 24 * 60 * 60
	mailbox, _ := zonefile.Name("hostmaster", apex)
	server, _ = zonefile.Name(server, ".") // both are empty if the apex leaves no room
	return &dns.SOA{
		Hdr: header(apex, dns.TypeSOA, ttl), Ns: cmp.Or(server, apex), Mbox: cmp.Or(mailbox, apex),
		Serial: serial, Refresh: 300, Retry: 60, Expire: 14 * day, Minttl: min(ttl, liveTTL),
	}
}

// source finds who answers for a name in lower case: the most specific zone or
// route. A derived PTR record wins over any route.
func (v *view) source(name string) (*served, *forward.Route) {
	for at := name; ; at = zonefile.Parent(at) {
		if z := v.zones[at]; z != nil {
			return z, nil
		}
		if route := v.routes[at]; route != nil || at == "." {
			return v.pointerZone(name), route
		}
	}
}

// sourceOf is source for one type of record: a zone's DS record is its parent's.
func (v *view) sourceOf(name string, kind uint16) (*served, *forward.Route) {
	z, route := v.source(name)
	if kind == dns.TypeDS && z != nil && z.config.Name == name {
		if parent, _ := v.source(zonefile.Parent(name)); parent != nil {
			z = parent
		}
	}
	return z, route
}
