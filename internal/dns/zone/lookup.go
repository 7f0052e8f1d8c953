package zone

import (
	"math/rand/v2"
	"strings"

	"github.com/miekg/dns"

	"drover/internal/config/zonefile"
)

// Lookup adds to reply what the zone says about a name within it (RFC 1034,
// 4.3.2). If that is an alias, it returns the name with which to go on.
func (z *Zone) Lookup(reply *dns.Msg, name string, kind uint16) (alias string) {
	lower := strings.ToLower(name)
	n, encloser := z.closest(lower)
	if len(reply.Answer) == 0 { // the flag speaks of the first name of a chain
		reply.Authoritative = true
	}
	switch ns, dname := z.redirection(encloser, lower, kind); {
	case ns != nil:
		reply.Authoritative = reply.Authoritative && len(reply.Answer) > 0
		reply.Ns = ns
		z.addAddresses(reply, ns, true)
		return ""
	case dname != nil:
		return substitute(reply, dname, name, kind)
	}
	if encloser != lower { // RFC 4592, 3.3.1
		var ok bool
		if n, ok = z.find(zonefile.Child("*", encloser)); !ok {
			reply.Rcode, reply.Ns = dns.RcodeNameError, z.negative
			if kind == dns.TypeSOA { // as in BIND: to search for a name's zone leaves no denial in caches
				reply.Ns = []dns.RR{dns.Copy(z.negative[0])}
				reply.Ns[0].Header().Ttl = 0
			}
			return ""
		}
	}
	switch set, cname := n.set(kind), n.set(dns.TypeCNAME); {
	case set != nil:
		addAnswer(reply, set, name)
		if kind == dns.TypeNS || kind == dns.TypeMX || kind == dns.TypeSRV {
			z.addAddresses(reply, set, kind == dns.TypeNS)
		}
	case kind == dns.TypeANY && len(n) > 0:
		for _, set := range n {
			addAnswer(reply, set, name)
		}
	case cname != nil:
		addAnswer(reply, cname, name)
		return zonefile.Target(cname[0])
	default:
		reply.Ns = z.negative
	}
	return ""
}

// Delegates reports whether Lookup gives a referral for a name in lower case.
func (z *Zone) Delegates(name string, kind uint16) bool {
	_, encloser := z.closest(name)
	ns, _ := z.redirection(encloser, name, kind)
	return ns != nil
}

// closest finds name, or else the nearest name above it that exists.
func (z *Zone) closest(name string) (node, string) {
	for {
		if n, ok := z.find(name); ok || name == "." {
			return n, name
		}
		name = zonefile.Parent(name)
	}
}

// redirection finds the highest delegation or DNAME on the way to name, at or
// above its closest encloser.
func (z *Zone) redirection(encloser, name string, kind uint16) (ns []dns.RR, dname dns.RR) {
	for at := encloser; z.cuts; at = zonefile.Parent(at) {
		n, _ := z.find(at)
		if set := n.set(dns.TypeDNAME); set != nil && at != name {
			ns, dname = nil, set[0]
		}
		if len(at) <= len(z.apex) {
			break
		}
		// A DS record belongs to the parent's side of its cut (RFC 4035, 3.1.4.1).
		if set := n.set(dns.TypeNS); set != nil && (at != name || kind != dns.TypeDS) {
			ns, dname = set, nil
		}
	}
	return ns, dname
}

// substitute applies a DNAME (RFC 6672, 3.2).
func substitute(reply *dns.Msg, dname dns.RR, name string, kind uint16) (alias string) {
	h, repeated := dname.Header(), false
	for _, rr := range reply.Answer {
		repeated = repeated || rr == dname
	}
	if !repeated {
		reply.Answer = append(reply.Answer, dname)
	}
	labels := name[:len(name)-1]
	if h.Name != "." {
		labels = labels[:len(name)-len(h.Name)-1]
	}
	alias, err := zonefile.Name(zonefile.Child(labels, zonefile.Target(dname)), ".")
	if err != nil {
		reply.Rcode = dns.RcodeYXDomain
		return ""
	}
	reply.Answer = append(reply.Answer, &dns.CNAME{
		Hdr: dns.RR_Header{Name: name, Rrtype: dns.TypeCNAME, Class: dns.ClassINET, Ttl: h.Ttl}, Target: alias,
	})
	if kind == dns.TypeCNAME || kind == dns.TypeANY {
		return ""
	}
	return alias
}

// addAnswer gives a set the name as it was asked. Addresses start at a random
// one, since most clients use the first.
func addAnswer(reply *dns.Msg, set []dns.RR, name string) {
	first := 0
	if len(set) > 1 && isAddress(set[0].Header().Rrtype) {
		first = rand.IntN(len(set))
	}
	for i := range set {
		rr := set[(first+i)%len(set)]
		if rr.Header().Name != name {
			rr = dns.Copy(rr)
			rr.Header().Name = name
		}
		reply.Answer = append(reply.Answer, rr)
	}
}

// addAddresses adds the addresses of the hosts that a set names. Those below a
// delegation are only glue.
func (z *Zone) addAddresses(reply *dns.Msg, set []dns.RR, glue bool) {
	seen := map[string]bool{}
	for _, rr := range set {
		host := strings.ToLower(zonefile.Target(rr))
		n, ok := z.find(host)
		if !ok || seen[host] {
			continue
		}
		seen[host] = true
		if ns, dname := z.redirection(host, host, dns.TypeA); dname == nil && (ns == nil || glue) {
			reply.Extra = append(append(reply.Extra, n.set(dns.TypeA)...), n.set(dns.TypeAAAA)...)
		}
	}
}
