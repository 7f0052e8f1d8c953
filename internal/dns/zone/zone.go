// Package zone answers questions from the records of one zone. It does no I/O.
package zone

import (
	"maps"
	"slices"
	"strings"

	"github.com/miekg/dns"

	"drover/internal/config/zonefile"
)

// Zone is never changed once made, and neither are its records.
type Zone struct {
	apex string
	// Both hold names in lower case, with every name between them and the apex.
	// added lies over written, so that a change costs no more than its own size.
	written, added map[string]node
	// negative is the SOA with the TTL of a denial (RFC 2308, 3).
	negative []dns.RR
	// cuts is whether any name redirects those below it, by NS or DNAME.
	cuts bool
}

// node is the record sets of one name. An empty non-terminal has none.
type node [][]dns.RR

func (n node) index(kind uint16) int {
	return slices.IndexFunc(n, func(set []dns.RR) bool { return set[0].Header().Rrtype == kind })
}

func (n node) set(kind uint16) []dns.RR {
	if i := n.index(kind); i >= 0 {
		return slices.Clip(n[i])
	}
	return nil
}

// New makes a zone from checked records. Before it answers it needs an SOA, from
// here or from With.
func New(apex string, records []dns.RR) *Zone {
	z := &Zone{apex: apex, written: make(map[string]node, len(records)+1)}
	z.written[apex] = nil
	for _, rr := range records {
		if a, ok := rr.(*dns.A); !ok || !z.insertHost(a) {
			z.insert(z.written, rr)
		}
	}
	return z
}

// With returns the zone as written, and those of the records that do not
// contradict it. empty lists names that exist even without records.
func (z *Zone) With(records []dns.RR, empty []string) *Zone {
	next := *z
	next.added = map[string]node{}
	for _, rr := range records {
		name := strings.ToLower(rr.Header().Name)
		if !z.Takes(name, rr.Header().Rrtype) {
			continue
		}
		if next.added[name] == nil {
			next.added[name] = slices.Clone(z.written[name])
		}
		next.insert(next.added, rr)
	}
	for _, name := range empty {
		next.fill(next.added, name)
	}
	return &next
}

// Takes reports whether what is written leaves room for a set of this type.
func (z *Zone) Takes(name string, kind uint16) bool {
	n := z.written[name]
	if isAddress(kind) && (n.set(dns.TypeA) != nil || n.set(dns.TypeAAAA) != nil) {
		return false
	}
	return n.set(kind) == nil && n.set(dns.TypeCNAME) == nil
}

func isAddress(kind uint16) bool { return kind == dns.TypeA || kind == dns.TypeAAAA }

func (z *Zone) insert(names map[string]node, rr dns.RR) {
	name, kind := strings.ToLower(rr.Header().Name), rr.Header().Rrtype
	n := names[name]
	if i := n.index(kind); i >= 0 {
		n[i] = append(n[i], rr)
	} else {
		names[name] = append(n, []dns.RR{rr})
	}
	if name != z.apex {
		z.fill(names, zonefile.Parent(name))
	}
	z.cuts = z.cuts || kind == dns.TypeDNAME || kind == dns.TypeNS && name != z.apex
	if soa, ok := rr.(*dns.SOA); ok {
		denial := *soa
		denial.Hdr.Ttl = min(soa.Hdr.Ttl, soa.Minttl)
		z.negative = []dns.RR{&denial}
	}
}

// fill makes a name in the zone exist, and all above it.
func (z *Zone) fill(names map[string]node, name string) {
	for _, ok := z.find(name); !ok; _, ok = z.find(name) {
		names[name], name = nil, zonefile.Parent(name)
	}
}

func (z *Zone) find(name string) (node, bool) {
	if n, ok := z.added[name]; ok {
		return n, true
	}
	n, ok := z.written[name]
	return n, ok
}

// SOA returns the zone's SOA record.
func (z *Zone) SOA() dns.RR {
	apex, _ := z.find(z.apex)
	return apex.set(dns.TypeSOA)[0]
}

// Transfer lists all records, between two copies of the SOA (RFC 5936, 2.2).
func (z *Zone) Transfer() []dns.RR {
	names := slices.AppendSeq(slices.Collect(maps.Keys(z.written)), maps.Keys(z.added))
	slices.Sort(names)
	records := []dns.RR{z.SOA()}
	for _, name := range slices.Compact(names) {
		n, _ := z.find(name)
		for _, set := range n {
			if set[0].Header().Rrtype != dns.TypeSOA {
				records = append(records, set...)
			}
		}
	}
	return append(records, z.SOA())
}
