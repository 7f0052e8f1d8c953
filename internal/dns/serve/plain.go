package serve

import (
	"encoding/binary"
	"slices"

	"github.com/miekg/dns"
)

// Nearly every query is one question about a host name, and nearly every answer
// is that name's addresses or a denial. This file is a short cut for those, with the same
// result as miekg/dns gives; all else goes the long way.

// Bits of the header's second word.
const (
	bitQR = 1 << 15
	bitAA = 1 << 10
	bitRD = 1 << 8
	bitRA = 1 << 7
	bitAD = 1 << 5
	bitCD = 1 << 4
	// opcodeMask covers the kind of message, which is 0 for a query.
	opcodeMask = 15 << 11
)

const (
	maxName = 255
	optSize = 11 // of an OPT record with no options
)

// parsePlain is parse, or else returns false and changes nothing.
func (q *Query) parsePlain(packet []byte) bool {
	word := func(at int) uint16 { return binary.BigEndian.Uint16(packet[at:]) }
	bits, extras := word(2), word(10)
	if bits&opcodeMask != 0 || word(4) != 1 || word(6) != 0 || word(8) != 0 || extras > 1 {
		return false
	}
	name, end := plainName(packet)
	end += 4
	if name == "" || end > len(packet) || word(end-2) != dns.ClassINET {
		return false
	}
	opt := packet[end:]
	if extras == 0 && len(opt) > 0 || extras == 1 && !isPlainOPT(opt) {
		return false
	}
	q.Question = dns.Question{Name: name, Qtype: word(end - 4), Qclass: dns.ClassINET}
	q.asked, q.questions[0] = append(q.askedRoom[:0], packet[headerSize:end]...), q.Question
	q.Reply.MsgHdr = dns.MsgHdr{Id: word(0), Response: true, RecursionDesired: bits&bitRD != 0, CheckingDisabled: bits&bitCD != 0}
	q.Reply.Question = q.questions[:]
	if extras == 1 {
		q.edns, q.DNSSEC = true, opt[7]&0x80 != 0
		q.limit = max(q.limit, min(int(word(end+3)), udpSize))
	}
	q.WantsAD = q.DNSSEC || bits&bitAD != 0
	return true
}

// plainName reads a question's name if it needs no escapes, and returns its end.
func plainName(packet []byte) (name string, end int) {
	var room [maxName]byte
	text := room[:0]
	for end = headerSize; end < len(packet) && packet[end] != 0; {
		next := end + 1 + int(packet[end])
		if packet[end] > 63 || next >= len(packet) || next-headerSize >= maxName {
			return "", 0
		}
		for _, c := range packet[end+1 : next] {
			if lower := c | 0x20; (lower < 'a' || lower > 'z') && (c < '0' || c > '9') && c != '-' && c != '_' {
				return "", 0
			}
		}
		text, end = append(append(text, packet[end+1:next]...), '.'), next
	}
	return string(text), end + 1
}

// isPlainOPT accepts EDNS version 0 with no option, or with only a cookie.
func isPlainOPT(opt []byte) bool {
	word := func(at int) int { return int(binary.BigEndian.Uint16(opt[at:])) }
	if len(opt) < optSize || opt[0] != 0 || word(1) != int(dns.TypeOPT) || opt[6] != 0 || word(9) != len(opt)-optSize {
		return false
	}
	return len(opt) == optSize || len(opt) >= optSize+4 && word(optSize) == dns.EDNS0COOKIE && word(optSize+2) == len(opt)-optSize-4
}

// denials keeps the wire form of the record that the last denial had.
type denials struct {
	record dns.RR
	packed []byte
}

func (d *denials) pack(record dns.RR) []byte {
	if record != d.record {
		d.record, d.packed = record, slices.Grow(d.packed[:0], dns.Len(record))[:dns.Len(record)]
		end, err := dns.PackRR(dns.Copy(record), d.packed, 0, nil, false) // it writes to the record
		d.packed = d.packed[:end]
		if err != nil {
			d.packed = nil
		}
	}
	return d.packed
}

// packPlain is pack, or else returns nil.
func (q *Query) packPlain(buf []byte, last *denials) []byte {
	r := &q.Reply
	denial := len(r.Answer) == 0 && len(r.Ns) == 1
	if q.asked == nil || r.Rcode != dns.RcodeSuccess && r.Rcode != dns.RcodeNameError || len(r.Ns) > 0 && !denial || len(r.Extra) > 0 || q.why != nil {
		return nil
	}
	bit := func(set bool, value uint16) uint16 {
		if set {
			return value
		}
		return 0
	}
	bits := bitQR | bit(r.Authoritative, bitAA) | bit(r.RecursionDesired, bitRD) | bit(r.RecursionAvailable, bitRA) |
		bit(r.AuthenticatedData, bitAD) | bit(r.CheckingDisabled, bitCD) | uint16(r.Rcode)
	out := append(appendWords(buf[:0], r.Id, bits, 1, uint16(len(r.Answer)), bit(denial, 1), bit(q.edns, 1)), q.asked...)
	if denial {
		record := last.pack(r.Ns[0])
		if out = append(out, record...); record == nil || len(out) > uncompressed {
			return nil
		}
	}
	for _, rr := range r.Answer {
		var data []byte
		switch rr := rr.(type) {
		case *dns.A:
			data = rr.A.To4()
		case *dns.AAAA:
			data = rr.AAAA.To16()
		}
		h := rr.Header()
		if data == nil || h.Name != q.Name {
			return nil
		}
		const toQuestion = 0xc000 | headerSize
		out = append(appendWords(out, toQuestion, h.Rrtype, h.Class, uint16(h.Ttl>>16), uint16(h.Ttl), uint16(len(data))), data...)
	}
	if q.edns {
		out = appendWords(append(out, 0), dns.TypeOPT, udpSize, 0, bit(q.DNSSEC, 1<<15), 0)
	}
	if len(out) > q.limit {
		return nil
	}
	return out
}

func appendWords(out []byte, words ...uint16) []byte {
	for _, w := range words {
		out = binary.BigEndian.AppendUint16(out, w)
	}
	return out
}
