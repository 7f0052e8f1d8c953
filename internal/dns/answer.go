package dns

import (
	"strings"

	"github.com/miekg/dns"

	"drover/internal/dns/forward"
	"drover/internal/dns/serve"
)

// maxAliases bounds a chain of CNAME and DNAME records.
const maxAliases = 16

// answer fills in the reply, as a serve.Handler does.
func (s *Server) answer(q *serve.Query) (rest func()) {
	v, reply := s.view.Load(), &q.Reply
	reply.RecursionAvailable = len(v.routes) > 0 && s.allows(v, v.Allow, q.Client)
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
		return s.resolve(v, q, q.Name, 0)
	}
	return nil
}

// resolve follows aliases from name, which so many steps have led to. It leaves the
// first zone only if the client asks for recursion, as one that does not will go
// on by itself.
func (s *Server) resolve(v *view, q *serve.Query, name string, step int) (rest func()) {
	reply := &q.Reply
	var first *served
	for ; name != ""; step++ {
		if step > maxAliases || aliasOf(reply.Answer, name) != nil {
			reply.Rcode = dns.RcodeServerFailure
			q.Explain(dns.ExtendedErrorCodeOther, "the aliases form a loop, or too long a chain")
			return nil
		}
		lower := strings.ToLower(name)
		z, route := v.sourceOf(lower, q.Qtype)
		switch {
		case z != nil && z.config.Allow != nil && !s.allows(v, *z.config.Allow, q.Client):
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
			return s.forward(v, q, route, lower, step)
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
		name = z.Lookup(reply, name, q.Qtype)
	}
	return nil
}

// forward goes on with what other servers say about name.
func (s *Server) forward(v *view, q *serve.Query, route *forward.Route, name string, step int) (rest func()) {
	question := forward.Question{Name: name, Type: q.Qtype, DNSSEC: q.DNSSEC, Unchecked: q.Reply.CheckingDisabled}
	result, wait := s.forwarder.Resolve(route, question, q.Client)
	if wait == nil {
		s.counters.cached.Add(1)
		return s.resolve(v, q, v.relay(q, route, name, result), step+1)
	}
	s.counters.forwarded.Add(1)
	return func() {
		alias := v.relay(q, route, name, wait())
		if more := s.resolve(v, q, alias, step+1); more != nil {
			more()
		}
	}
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
