// Package serve carries DNS messages over UDP and TCP: framing, EDNS and
// truncation. What they say is up to a Handler.
package serve

import (
	"encoding/binary"
	"net/netip"
	"runtime/debug"
	"slices"

	"github.com/miekg/dns"
)

const (
	headerSize = 12
	// udpSize avoids fragments on any path that can carry IPv6.
	udpSize = 1232
	// uncompressed is the size up to which a denial is not worth compressing.
	uncompressed = dns.MinMsgSize / 2
)

// Query is a well-formed query, and the reply that is being made.
type Query struct {
	dns.Question
	Client netip.Addr
	TCP    bool
	DNSSEC bool // the DO bit
	// WantsAD is whether the client understands the AD bit (RFC 6840, 5.8).
	WantsAD bool
	// Reply starts with the query's ID, question, and RD and CD bits. Its sections
	// may be slices that others share: they are only read, or copied.
	Reply dns.Msg

	edns  bool
	limit int // of the reply, in bytes
	why   *dns.EDNS0_EDE
	asked []byte // the question as it came, if the query is a plain one

	// These spare the usual query its allocations.
	askedRoom [64]byte
	questions [1]dns.Question
	answers   [4]dns.RR
}

// Explain adds an extended error (RFC 8914), if the client speaks EDNS.
func (q *Query) Explain(code uint16, text string) {
	q.why = &dns.EDNS0_EDE{InfoCode: code, ExtraText: text}
}

// Fail replaces the reply with an error.
func (q *Query) Fail(rcode int) {
	r := &q.Reply
	r.Rcode, r.Authoritative, r.Answer, r.Ns, r.Extra = rcode, false, nil, nil, nil
}

// Handler fills in q.Reply without waiting for anything. If that is not
// possible, it returns a function that does the rest, and may wait some seconds.
type Handler func(q *Query) (rest func())

// answer starts on a packet. It returns false if that deserves no reply.
func (s *Server) answer(q *Query, packet []byte) (rest func(), ok bool) {
	const isResponse = 0x80
	if len(packet) < headerSize || packet[2]&isResponse != 0 {
		return nil, false // to answer a response could start an endless exchange
	}
	ok = true
	defer s.survive(q)
	q.limit = dns.MinMsgSize
	if q.TCP {
		q.limit = dns.MaxMsgSize
	}
	if !q.parsePlain(packet) {
		q.Reply.Rcode = q.parse(packet)
	}
	if q.Reply.Rcode == dns.RcodeSuccess {
		q.Reply.Answer = q.answers[:0]
		rest = s.handler(q)
	}
	return rest, ok
}

// survive keeps a fault that one packet provokes from ending the process, and
// with it every balanced connection.
func (s *Server) survive(q *Query) {
	if fault := recover(); fault != nil {
		q.Fail(dns.RcodeServerFailure)
		s.faulted.Do(func() {
			s.log.Error("a DNS query met a bug; please report it", "name", q.Name, "fault", fault, "stack", string(debug.Stack()))
		})
	}
}

func (q *Query) parse(packet []byte) (rcode int) {
	var m dns.Msg
	err := m.Unpack(packet)
	q.Reply.MsgHdr = dns.MsgHdr{Id: m.Id, Response: true, Opcode: m.Opcode, RecursionDesired: m.RecursionDesired, CheckingDisabled: m.CheckingDisabled}
	// miekg/dns accepts a message that ends early, even within its question.
	single := err == nil && binary.BigEndian.Uint16(packet[4:]) == 1 && len(m.Question) == 1 && m.Question[0].Qclass != 0
	if single {
		q.Question, q.Reply.Question = m.Question[0], m.Question
	}
	for _, rr := range m.Extra {
		opt, ok := rr.(*dns.OPT)
		switch {
		case !ok:
			continue
		case q.edns || opt.Hdr.Name != ".": // RFC 6891, 6.1.1
			return dns.RcodeFormatError
		}
		q.edns, q.DNSSEC = true, opt.Do()
		q.limit = max(q.limit, min(int(opt.UDPSize()), udpSize))
		if opt.Version() != 0 {
			rcode = dns.RcodeBadVers
		}
	}
	q.WantsAD = q.DNSSEC || m.AuthenticatedData
	switch {
	case m.Opcode != dns.OpcodeQuery:
		return dns.RcodeNotImplemented
	case !single:
		return dns.RcodeFormatError
	}
	return rcode
}

// pack encodes the reply, into buf if it fits there.
func (q *Query) pack(buf []byte) []byte { return q.packAfter(buf, new(denials)) }

// packAfter is pack for one of a series of replies.
func (q *Query) packAfter(buf []byte, last *denials) []byte {
	if packed := q.packPlain(buf, last); packed != nil {
		return packed
	}
	r := &q.Reply
	// Some small clients expect a pointer as the answer's name.
	r.Compress = len(r.Answer)+len(r.Extra) > 0 || r.Len() > uncompressed
	var opt []dns.RR
	if q.edns {
		opt = []dns.RR{q.opt()}
	}
	try := func(extra []dns.RR) []byte {
		r.Extra = opt
		if len(extra) > 0 {
			r.Extra = slices.Concat(extra, opt)
		}
		if packed, err := r.PackBuffer(buf); err == nil && len(packed) <= q.limit {
			return packed
		}
		return nil
	}
	extra := r.Extra
	if packed := try(extra); packed != nil {
		return packed
	}
	// Additional records may be left out in silence, except a referral's glue
	// (RFC 2181, 9; RFC 9471).
	if len(extra) > 0 && len(r.Answer) > 0 {
		if packed := try(nil); packed != nil {
			return packed
		}
	}
	if q.TCP {
		q.Fail(dns.RcodeServerFailure)
		return try(nil)
	}
	// A client that cannot retry over TCP still gets as much as fits.
	r.Answer, r.Ns, r.Extra = slices.Clone(r.Answer), slices.Clone(r.Ns), slices.Concat(extra, opt)
	r.Truncate(q.limit)
	r.Truncated = true
	packed, _ := r.PackBuffer(buf) // nil, and so no reply, for records that cannot be sent
	return packed
}

func (q *Query) opt() *dns.OPT {
	opt := &dns.OPT{Hdr: dns.RR_Header{Name: ".", Rrtype: dns.TypeOPT}}
	opt.SetUDPSize(udpSize)
	opt.SetDo(q.DNSSEC)
	if q.why != nil {
		opt.Option = []dns.EDNS0{q.why}
	}
	return opt
}
