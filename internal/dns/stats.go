package dns

import (
	"sync/atomic"

	"github.com/miekg/dns"

	"drover/internal/api"
	"drover/internal/dns/serve"
)

// counters count the answers to well-formed queries.
type counters struct {
	byCode            [dns.RcodeRefused + 2]atomic.Uint64 // the last is for all higher codes
	cached, forwarded atomic.Uint64
}

func (c *counters) answered(q *serve.Query) { c.byCode[min(q.Reply.Rcode, len(c.byCode)-1)].Add(1) }

// answerAndCount is the serve.Handler.
func (s *Server) answerAndCount(q *serve.Query) func() {
	if rest := s.answer(q); rest != nil {
		return func() {
			rest()
			s.counters.answered(q)
		}
	}
	if !s.isSelfCheck(q) {
		s.counters.answered(q)
	}
	return nil
}

// Stats returns the counters.
func (s *Server) Stats() api.DNSStats {
	c := &s.counters
	stats := api.DNSStats{Answers: map[string]uint64{}, Cached: c.cached.Load(), Forwarded: c.forwarded.Load()}
	for code := range c.byCode {
		name := dns.RcodeToString[code]
		if code > dns.RcodeRefused {
			name = "OTHER"
		}
		stats.Answers[name] = c.byCode[code].Load()
	}
	return stats
}
