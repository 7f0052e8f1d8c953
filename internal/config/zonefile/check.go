package zonefile

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/miekg/dns"
)

// owners holds, for each name, the first record of each of its types.
type owners map[string][]*record

func (o owners) first(name string, kind uint16) *record {
	for _, r := range o[name] {
		if r.Header().Rrtype == kind {
			return r
		}
	}
	return nil
}

// Finish checks the records against each other, and returns them in the order
// written, without duplicates and with one TTL for each set (RFC 2181, 5.2).
func (b *Builder) Finish() []dns.RR {
	type identity struct {
		owner, data string
		kind        uint16
	}
	names := make(owners, len(b.records))
	seen := map[identity]bool{} // all but the first of each set
	records := make([]dns.RR, 0, len(b.records))
	for i := range b.records {
		r := &b.records[i]
		h := r.Header()
		first := names.first(r.owner, h.Rrtype)
		if first == nil {
			if len(names[r.owner]) == maxTypes {
				b.errorf(r.at, "%s passes the limit of %d types for one name", h.Name, maxTypes)
				continue
			}
			b.checkNewSet(r, names[r.owner])
			names[r.owner] = append(names[r.owner], r)
			records = append(records, r.RR)
			continue
		}
		id := identity{r.owner, dataOf(r.RR), h.Rrtype}
		if dns.IsDuplicate(first.RR, r.RR) || seen[id] {
			continue
		}
		seen[id] = true
		b.checkSibling(r, first)
		records = append(records, r.RR)
	}
	for i := range b.records {
		b.checkSlips(&b.records[i], names)
	}
	return records
}

// dataOf is the same for records of one set that say the same.
func dataOf(rr dns.RR) string {
	data := strings.SplitN(rr.String(), "\t", 5) // after owner, TTL, class and type
	if Target(rr) != "" {
		return strings.ToLower(data[len(data)-1])
	}
	return data[len(data)-1]
}

func (b *Builder) checkNewSet(r *record, others []*record) {
	h := r.Header()
	switch {
	case h.Rrtype == dns.TypeCNAME && r.owner == b.apex:
		b.errorf(r.at, "the zone's own name cannot be a CNAME; give it an address")
		return
	case h.Rrtype == dns.TypeNS && strings.HasPrefix(r.owner, "*."):
		b.errorf(r.at, "a wildcard cannot have an NS record")
	case h.Rrtype == dns.TypeRRSIG && r.owner == b.apex:
		b.warnf(r.at, "this zone is signed, but answers carry no signatures, so a resolver that validates it will refuse them")
	}
	// RFC 4035, 2.5
	proof := func(kind uint16) bool { return kind == dns.TypeRRSIG || kind == dns.TypeNSEC }
	for _, other := range others {
		kind := other.Header().Rrtype
		if (kind == dns.TypeCNAME || h.Rrtype == dns.TypeCNAME) && !proof(kind) && !proof(h.Rrtype) {
			b.errorf(r.at, "%s has a CNAME, so it can have no other record; see the %s record at %s", h.Name, dns.Type(kind), other.at)
			return
		}
	}
}

func (b *Builder) checkSibling(r, first *record) {
	switch h, ttl := r.Header(), first.Header().Ttl; {
	case h.Rrtype == dns.TypeSOA, h.Rrtype == dns.TypeCNAME, h.Rrtype == dns.TypeDNAME:
		b.errorf(r.at, "%s can have only one %s record; the first is at %s", h.Name, dns.Type(h.Rrtype), first.at)
	case h.Ttl != ttl && h.Rrtype != dns.TypeRRSIG:
		b.warnf(r.at, "records of one name and type share a TTL, so this one gets %d, from %s", ttl, first.at)
		h.Ttl = ttl
	}
}

func (b *Builder) checkSlips(r *record, names owners) {
	const dot = "; is a final dot missing?"
	target := strings.ToLower(Target(r.RR))
	inZone := target != "" && Within(target, b.apex)
	written := strings.TrimSuffix(target, "."+b.apex)
	soa, isSOA := r.RR.(*dns.SOA)
	switch {
	case b.doubled(r.owner):
		b.warnf(r.at, "this record is for %s%s", r.owner, dot)
	case hasHighByte(r.owner):
		b.warnf(r.at, "%s is not ASCII; clients ask for such a name in its xn-- form", r.owner)
	case isSOA && b.doubled(strings.ToLower(soa.Ns)):
		b.warnf(r.at, "this record names the server %s%s", soa.Ns, dot)
	case target != "" && isIP(strings.TrimSuffix(written, ".")):
		b.warnf(r.at, "this %s record points to a name that looks like an IP address: %s", dns.Type(r.Header().Rrtype), target)
	case inZone && b.doubled(target):
		b.warnf(r.at, "this record points to %s%s", target, dot)
	case inZone && r.relative && target != b.apex && strings.Contains(written, ".") && !names.mayAnswer(target, b.apex):
		b.warnf(r.at, "this record points to %s, which does not exist%s", target, dot)
	}
}

func isIP(text string) bool {
	_, err := netip.ParseAddr(text)
	return err == nil
}

// doubled reports whether a name in the zone ends with the apex twice.
func (b *Builder) doubled(name string) bool {
	front, ok := strings.CutSuffix(name, b.apex)
	return ok && front != "" && b.apex != "." && Within(front, b.apex)
}

// hasHighByte looks for an escape from \128 up.
func hasHighByte(name string) bool {
	return strings.Contains(name, `\`) && slices.ContainsFunc(strings.Split(name, `\`)[1:], func(rest string) bool {
		return len(rest) >= 3 && rest[:3] >= "128" && rest[:3] <= "255"
	})
}

// mayAnswer reports whether name exists, or something above it may stand in.
func (o owners) mayAnswer(name, apex string) bool {
	if o[name] != nil {
		return true
	}
	for name != apex {
		name = Parent(name)
		if o[Child("*", name)] != nil || o.first(name, dns.TypeDNAME) != nil || name != apex && o.first(name, dns.TypeNS) != nil {
			return true
		}
	}
	return false
}
