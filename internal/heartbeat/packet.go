package heartbeat

import (
	"encoding/binary"
	"fmt"

	"drover/internal/election"
	"drover/internal/lease/majority"
)

// A packet is laid out as below. Fixed-size numbers are big-endian; "v" is an
// unsigned varint of encoding/binary.
//
//	1   version
//	1   kind
//	8   sender's ID
//	8 v sender's mark: boot, count
//	8   receiver's ID; 0 in a hello
//	8 v echoed mark; 0 if there is none
//	1 + sender's name: length, bytes
//	1 + sender's MACs: number, 6 bytes each
//	... in a heartbeat, its body (body.go) and its edition (edition.go)
//	... in a full heartbeat, its findings (findings.go)
//	... in a message about leases, its body (lease.go)
//	... whatever later releases append; skipped
//	16  the first half of the HMAC-SHA256 of all the above
//
// Appending leaves the version as it is. It rises only for a change that older
// releases must refuse, and even then the first byte and the tag stay in place,
// so that they can tell such a peer from a stranger.
const (
	version = 1
	tagSize = 16
)

type kind uint8

const (
	kindHeartbeat kind = iota
	kindHello
	kindChallenge
	kindAnswer
	kindBrief // a heartbeat that leaves out what the receiver has confirmed
	kindLease
)

func (k kind) beats() bool { return k == kindHeartbeat || k == kindBrief }

type header struct {
	kind kind
	from Identity
	mark mark
	to   election.NodeID
	echo mark
}

// packet is a header and, in a heartbeat, what follows it.
type packet struct {
	header
	heartbeat *election.Heartbeat
	stamp     stamp
	lease     *majority.Message
}

func appendHeader(b []byte, h header) []byte {
	b = append(b, version, byte(h.kind))
	b = appendMark(appendID(b, h.from.ID), h.mark)
	b = appendMark(appendID(b, h.to), h.echo)
	b = append(append(b, byte(len(h.from.Name))), h.from.Name...)
	b = append(b, byte(len(h.from.MACs)))
	for _, mac := range h.from.MACs {
		b = append(b, mac[:]...)
	}
	return b
}

func appendID(b []byte, id election.NodeID) []byte {
	return binary.BigEndian.AppendUint64(b, uint64(id))
}

func appendMark(b []byte, m mark) []byte {
	return binary.AppendUvarint(binary.BigEndian.AppendUint64(b, m.boot), m.count)
}

// decode parses a packet without its tag.
func decode(signed []byte) (packet, error) {
	r := &reader{rest: signed}
	v, k := r.byte(), kind(r.byte())
	if r.err == nil && (v != version || k > kindLease) {
		return packet{}, fmt.Errorf("%w: format %d, kind %d", ErrVersion, v, k)
	}
	h := header{kind: k}
	h.from.ID, h.mark = r.id(), r.mark()
	h.to, h.echo = r.id(), r.mark()
	h.from.Name = string(r.bytes(int(r.byte())))
	macs := r.byte()
	r.require(macs <= MaxMACs, "too many MACs")
	for range min(macs, MaxMACs) {
		h.from.MACs = append(h.from.MACs, [6]byte(r.bytes(6)))
	}
	r.require(h.from.ID != 0 && h.mark.boot != 0, "no sender")
	p := packet{header: h}
	if k == kindLease {
		p.lease = r.lease()
	}
	if !k.beats() {
		return p, r.err
	}
	read := r.heartbeat
	if k == kindBrief {
		read = r.brief
	}
	hb := read()
	hb.From, p.heartbeat = h.from.ID, &hb
	if k == kindBrief || len(r.rest) > 0 {
		p.stamp = r.stamp()
	}
	if k == kindHeartbeat {
		r.findings(hb.Claims)
	}
	return p, r.err
}
