package dns

import (
	"slices"
	"strings"

	"github.com/miekg/dns"

	"drover/internal/config/zonefile"
	"drover/internal/dns/forward"
	"drover/internal/dns/serve"
)

// relay adds to the reply what a route's servers have said about name. They are
// believed only up to an alias that a zone or another route answers for, which
// it returns. The cache holds their whole reply, so a new zone counts at once.
func (v *view) relay(q *serve.Query, route *forward.Route, name string, result forward.Result) (alias string) {
	if result.Err != nil {
		q.Fail(dns.RcodeServerFailure)
		q.Explain(dns.ExtendedErrorCodeNoReachableAuthority, result.Err.Error())
		return ""
	}
	if result.Stale {
		q.Explain(dns.ExtendedErrorCodeStaleAnswer, "")
	}
	reply, from := &q.Reply, result.Reply
	for _, rr := range from.Answer {
		if h := rr.Header(); strings.EqualFold(h.Name, q.Name) {
			h.Name = q.Name
		}
	}
	if chain, alias := v.leave(route, from.Answer, name, q.Qtype); alias != "" {
		reply.Answer = append(reply.Answer, chain...)
		return alias
	}
	// Their addresses for the hosts of MX and SRV records must not stand in for a zone's.
	extra := slices.DeleteFunc(from.Extra, func(rr dns.RR) bool {
		return v.answersInstead(route, strings.ToLower(rr.Header().Name), rr.Header().Rrtype)
	})
	reply.AuthenticatedData = from.AuthenticatedData && q.WantsAD && len(reply.Answer) == 0 && !result.Stale
	reply.Rcode, reply.Answer, reply.Ns, reply.Extra = from.Rcode, append(reply.Answer, from.Answer...), from.Ns, extra
	return ""
}

// leave follows the aliases of name in a route's answer. If one is not the
// route's to answer for, it returns that and the records that lead to it.
func (v *view) leave(route *forward.Route, answer []dns.RR, name string, kind uint16) (chain []dns.RR, alias string) {
	if kind == dns.TypeCNAME || kind == dns.TypeANY {
		return nil, ""
	}
	var passed []string
	for !slices.Contains(passed, name) {
		cname := aliasOf(answer, name)
		if cname == nil {
			break
		}
		passed, name = append(passed, name), strings.ToLower(cname.Target)
		if v.answersInstead(route, name, kind) {
			return slices.DeleteFunc(answer, func(rr dns.RR) bool { return !redirects(rr, passed) }), cname.Target
		}
	}
	return nil, ""
}

// answersInstead reports whether a zone or another route answers for a name in
// lower case. A zone knows nothing of a name that it has delegated.
func (v *view) answersInstead(route *forward.Route, name string, kind uint16) bool {
	z, other := v.sourceOf(name, kind)
	if z != nil {
		return !z.Delegates(name, kind)
	}
	return other != nil && other != route
}

// aliasOf finds the CNAME record of a name.
func aliasOf(records []dns.RR, name string) *dns.CNAME {
	for _, rr := range records {
		if cname, ok := rr.(*dns.CNAME); ok && strings.EqualFold(cname.Hdr.Name, name) {
			return cname
		}
	}
	return nil
}

// redirects reports whether a record makes one of the names an alias, or signs one that does.
func redirects(rr dns.RR, names []string) bool {
	owner, kind := strings.ToLower(rr.Header().Name), rr.Header().Rrtype
	if signature, ok := rr.(*dns.RRSIG); ok {
		kind = signature.TypeCovered
	}
	return slices.ContainsFunc(names, func(name string) bool {
		return kind == dns.TypeCNAME && name == owner || kind == dns.TypeDNAME && name != owner && zonefile.Within(name, owner)
	})
}
