package dns

import (
	"slices"
	"strings"

	"github.com/miekg/dns"

	"drover/internal/config/zonefile"
	"drover/internal/dns/forward"
	"drover/internal/dns/serve"
)

// maxAliases bounds a chain of CNAME and DNAME records.
const maxAliases = 16

// answer fills in the reply, as a serve.Handler does.
func (s *Server) answer(q *serve.Query) (rest func()) {
	v, reply := s.view.Load(), &q.Reply
	reply.RecursionAvailable = len(v.routes) > 0 && s.allows(v.Allow, q.Client)
	switch {
	case s.isSelfCheck(q):
		reply.Answer = []dns.RR{tokenRecord(s.opts.SelfCheck.Token)}
	case q.Qclass != dns.ClassINET && q.Qclass != dns.ClassANY:
		q.Fail(dns.RcodeRefused)
	case q.Qtype == dns.TypeAXFR, q.Qtype == dns.TypeIXFR:
		v.transfer(q)
	case q.Qtype == dns.TypeOPT, q.Qtype >= 128 && q.Qtype < dns.TypeANY: // not types of data
		q.Fail(dns.RcodeNotImplemented)
	default:
		return s.resolve(v, q)
	}
	return nil
}

// resolve follows aliases. It leaves the first zone only if the client asks for
// recursion, as one that does not will go on by itself.
func (s *Server) resolve(v *view, q *serve.Query) (rest func()) {
	reply := &q.Reply
	var first *served
	for name, step := q.Name, 0; ; step++ {
		lower := strings.ToLower(name)
		z, route := v.source(lower)
		if q.Qtype == dns.TypeDS && z != nil && z.config.Name == lower { // it is the parent's record
			if parent, _ := v.source(zonefile.Parent(lower)); parent != nil {
				z = parent
			}
		}
		switch {
		case z != nil && z.config.Allow != nil && !s.allows(*z.config.Allow, q.Client):
			if step == 0 {
				q.Fail(dns.RcodeRefused)
				q.Explain(dns.ExtendedErrorCodeProhibited, "")
			}
			return nil
		case step == 0 && z != nil:
			first = z
		case step > 0 && z != first && !reply.RecursionDesired:
			return nil
		case z != nil:
		case route != nil && reply.RecursionDesired && reply.RecursionAvailable:
			return s.forward(q, route, lower)
		case step == 0:
			q.Fail(dns.RcodeRefused)
			if route != nil && !reply.RecursionAvailable {
				q.Explain(dns.ExtendedErrorCodeProhibited, "")
			} else {
				q.Explain(dns.ExtendedErrorCodeNotAuthoritative, "")
			}
			return nil
		default:
			return nil
		}
		if name = z.Lookup(reply, name, q.Qtype); name == "" {
			return nil
		}
		if step == maxAliases || slices.ContainsFunc(reply.Answer, func(rr dns.RR) bool {
			return rr.Header().Rrtype == dns.TypeCNAME && strings.EqualFold(rr.Header().Name, name)
		}) {
			reply.Rcode = dns.RcodeServerFailure
			q.Explain(dns.ExtendedErrorCodeOther, "the aliases form a loop, or too long a chain")
			return nil
		}
	}
}

// forward completes the reply with what other servers say about name.
func (s *Server) forward(q *serve.Query, route *forward.Route, name string) (rest func()) {
	question := forward.Question{Name: name, Type: q.Qtype, DNSSEC: q.DNSSEC, Unchecked: q.Reply.CheckingDisabled}
	result, wait := s.forwarder.Resolve(route, question, q.Client)
	if wait != nil {
		s.counters.forwarded.Add(1)
		return func() { relay(q, wait()) }
	}
	s.counters.cached.Add(1)
	relay(q, result)
	return nil
}

func relay(q *serve.Query, result forward.Result) {
	if result.Err != nil {
		q.Fail(dns.RcodeServerFailure)
		q.Explain(dns.ExtendedErrorCodeNoReachableAuthority, result.Err.Error())
		return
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
	reply.AuthenticatedData = from.AuthenticatedData && q.WantsAD && len(reply.Answer) == 0 && !result.Stale
	reply.Rcode, reply.Answer, reply.Ns, reply.Extra = from.Rcode, append(reply.Answer, from.Answer...), from.Ns, from.Extra
}

// transfer sends a whole zone, also in answer to IXFR (RFC 1995, 4).
func (v *view) transfer(q *serve.Query) {
	switch z := v.zones[strings.ToLower(q.Name)]; {
	case z == nil || !contains(z.config.Transfer, q.Client):
		q.Fail(dns.RcodeRefused)
		q.Explain(dns.ExtendedErrorCodeProhibited, "")
	case q.TCP:
		q.Reply.Authoritative, q.Reply.Answer = true, z.Transfer()
	case q.Qtype == dns.TypeIXFR: // this tells the client to use TCP
		q.Reply.Authoritative, q.Reply.Answer = true, []dns.RR{z.SOA()}
	default:
		q.Fail(dns.RcodeFormatError)
	}
}
