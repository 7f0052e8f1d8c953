package dns

import (
	"encoding/hex"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/miekg/dns"

	"drover/internal/config"
	"drover/internal/config/zonefile"
	"drover/internal/dns/zone"
)

const (
	reverse4 = "in-addr.arpa."
	reverse6 = "ip6.arpa."
	// maxPointers bounds the names of a floating IP. Any other IP has one.
	maxPointers = 8
)

// pointers holds the names that PTR records give to addresses.
type pointers map[netip.Addr][]pointer

type pointer struct {
	name string
	ttl  uint32
}

func isReverse(name string) bool {
	return zonefile.Within(name, reverse4) || zonefile.Within(name, reverse6)
}

// writtenPointers turns the zones' address records around. A zone's own name
// counts only for an IP with no other, and a wildcard never.
func writtenPointers(cfg *config.Config) pointers {
	size := 0
	for _, z := range cfg.DNS.Zones {
		size += len(z.Records)
	}
	p := make(pointers, size)
	for _, apex := range []bool{false, true} {
		for _, z := range cfg.DNS.Zones {
			for _, rr := range z.Records {
				h := rr.Header()
				if !z.Reverse || (len(h.Name) == len(z.Name)) != apex || strings.HasPrefix(h.Name, "*.") {
					continue
				}
				ip := addressIn(rr)
				if !ip.IsValid() || ip.IsLoopback() || ip.IsUnspecified() {
					continue
				}
				if n := len(p[ip]); n == 0 || !apex && n < maxPointers && cfg.IsFloating(ip) {
					p[ip] = append(p[ip], pointer{h.Name, h.Ttl})
				}
			}
		}
	}
	return p
}

func addressIn(rr dns.RR) (ip netip.Addr) {
	switch rr := rr.(type) {
	case *dns.A:
		ip, _ = netip.AddrFromSlice(rr.A)
	case *dns.AAAA:
		ip, _ = netip.AddrFromSlice(rr.AAAA)
	}
	return ip.Unmap()
}

// addNodes names each node in the first zone in which the name leads back to it.
func (p pointers) addNodes(c config.Zone, written *zone.Zone, nodes []Node) {
	for _, n := range nodes {
		name, ok := hostName(n.Name, c.Name)
		if !ok || p[n.Addr] != nil {
			continue
		}
		var own dns.Msg
		if !written.Takes(name, dns.TypeA) {
			written.Lookup(&own, name, dns.TypeANY)
			ok = slices.ContainsFunc(own.Answer, func(rr dns.RR) bool { return addressIn(rr) == n.Addr })
		}
		if ok {
			p[n.Addr] = []pointer{{name, min(c.TTL, liveTTL)}}
		}
	}
}

func (v *view) pointerRecords(ip netip.Addr, owner string) (records []dns.RR) {
	names := v.nodePointers[ip]
	if names == nil {
		names = v.pointers[ip]
	}
	for _, p := range names {
		records = append(records, &dns.PTR{Hdr: header(owner, dns.TypePTR, names[0].ttl), Ptr: p.name})
	}
	return records
}

// pointersWithin lists the derived records that belong in a reverse zone.
func (v *view) pointersWithin(apex string) (records []dns.RR) {
	ips := slices.AppendSeq(slices.Collect(maps.Keys(v.pointers)), maps.Keys(v.nodePointers))
	slices.SortFunc(ips, netip.Addr.Compare)
	for _, ip := range slices.Compact(ips) {
		if owner, err := dns.ReverseAddr(ip.String()); err == nil && zonefile.Within(owner, apex) {
			records = append(records, v.pointerRecords(ip, owner)...)
		}
	}
	return records
}

// pointerZone makes a zone of just this name, if it has a derived record. So the
// other addresses of the subnet stay with whoever has them now.
func (v *view) pointerZone(name string) *served {
	records := v.pointerRecords(reversedIP(name), name)
	if records == nil {
		return nil
	}
	return &served{Zone: zone.New(name, append(records, newSOA(name, name, liveTTL, 1)))}
}

// reversedIP is the address that a name in lower case stands for, if any.
func reversedIP(name string) (ip netip.Addr) {
	backwards := func(text string) []string {
		labels := strings.Split(text, ".")
		slices.Reverse(labels)
		return labels
	}
	if text, ok := strings.CutSuffix(name, "."+reverse4); ok && !strings.Contains(text, ":") {
		ip, _ = netip.ParseAddr(strings.Join(backwards(text), "."))
	} else if text, ok := strings.CutSuffix(name, "."+reverse6); ok && len(text) == 63 && strings.Count(text, ".") == 31 {
		if raw, err := hex.DecodeString(strings.Join(backwards(text), "")); err == nil && !slices.Contains(backwards(text), "") {
			ip, _ = netip.AddrFromSlice(raw)
		}
	}
	return ip
}
