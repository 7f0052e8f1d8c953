package heartbeat

import (
	"encoding/binary"
	"slices"
	"time"

	"drover/internal/election"
)

// Between two changes, a node's heartbeats differ only in how long ago things
// happened. What stays the same is an edition, and editions are numbered from 1.
// A peer that has confirmed the current one gets briefs, whose size does not
// depend on the number of addresses. Both kinds of heartbeat end in:
//
//	v   the sender's edition
//	v   milliseconds by which its tenures have grown since that edition began
//	v   the receiver's edition that the sender has; 0 if none
//
// A sender that knows no editions leaves this out. It confirms none, and so it
// gets no brief.
//
// A brief's body, before that, is:
//
//	    phase, flags and interval, as in a full one (body.go)
//	v + ages in milliseconds of the nodes that the edition lists as heard
type edition struct {
	number uint64
	heard  []election.Heard
	claims []election.Claim
	grown  time.Duration // how far the tenures in claims are past the edition's start
}

// stamp is the end of a heartbeat.
type stamp struct {
	edition   uint64
	grown     time.Duration
	confirmed uint64
}

func appendStamp(b []byte, s stamp) []byte {
	b = appendDuration(binary.AppendUvarint(b, s.edition), s.grown, time.Millisecond)
	return binary.AppendUvarint(b, s.confirmed)
}

func (r *reader) stamp() stamp {
	return stamp{edition: r.uvarint(), grown: r.duration(time.Millisecond), confirmed: r.uvarint()}
}

func appendBrief(b []byte, hb election.Heartbeat) []byte {
	b = binary.AppendUvarint(appendPulse(b, hb), uint64(len(hb.Heard)))
	for _, h := range hb.Heard {
		b = appendDuration(b, h.Age, time.Millisecond)
	}
	return b
}

// brief reads a heartbeat that has no claims yet, and no names for its ages.
func (r *reader) brief() election.Heartbeat {
	hb := r.pulse()
	hb.Heard = make([]election.Heard, r.count(1))
	for i := range hb.Heard {
		hb.Heard[i].Age = r.duration(time.Millisecond)
	}
	return hb
}

// follow makes this the edition of an outgoing heartbeat, beginning a new one if
// it must, and returns how far the tenures have grown in it.
func (e *edition) follow(hb election.Heartbeat) time.Duration {
	grown, same := e.growth(hb)
	if !same {
		*e, grown = edition{number: e.number + 1, heard: slices.Clone(hb.Heard), claims: slices.Clone(hb.Claims)}, 0
	}
	return grown
}

// growth reports whether a heartbeat is this edition with all its tenures longer
// by one amount.
func (e *edition) growth(hb election.Heartbeat) (grown time.Duration, same bool) {
	sameNode := func(a, b election.Heard) bool { return a.Node == b.Node }
	if e.number == 0 || len(hb.Claims) != len(e.claims) || !slices.EqualFunc(hb.Heard, e.heard, sameNode) {
		return 0, false
	}
	if i := slices.IndexFunc(e.claims, func(c election.Claim) bool { return c.Role.InCharge() }); i >= 0 {
		grown = hb.Claims[i].Tenure - e.claims[i].Tenure
	}
	for i, c := range e.claims {
		if c.Role.InCharge() {
			c.Tenure += grown
		}
		if c != hb.Claims[i] {
			return 0, false
		}
	}
	return grown, grown >= 0
}

// complete fills a brief in from this edition, if that is the one it is of.
func (e *edition) complete(hb *election.Heartbeat, s stamp) bool {
	if s.edition == 0 || s.edition != e.number || len(hb.Heard) != len(e.heard) {
		return false
	}
	for i := range hb.Heard {
		hb.Heard[i].Node = e.heard[i].Node
	}
	for i := range e.claims {
		if c := &e.claims[i]; c.Role.InCharge() {
			c.Tenure = min(max(c.Tenure+s.grown-e.grown, 0), maxDuration)
		}
	}
	hb.Claims, e.grown = e.claims, s.grown
	return true
}
