package heartbeat

import (
	"encoding/binary"
	"slices"
	"time"

	"drover/internal/election"
)

// A heartbeat's body is:
//
//	1   phase
//	1   flags; unknown ones are ignored
//	v   interval in microseconds
//	v + nodes heard: 8 ID, v age in milliseconds
//	v + other nodes that claims name: 8 ID
//	v + claims (claim.go)
const flagAsk = 1

// roster lists the nodes of a body in the order above. Claims name a node by
// its place there, counted from 1; 0 is no node.
type roster []election.NodeID

func newRoster(hb election.Heartbeat) roster {
	nodes := make(roster, 0, len(hb.Heard))
	for _, h := range hb.Heard {
		nodes = append(nodes, h.Node)
	}
	for i := range hb.Claims {
		c := &hb.Claims[i]
		for _, id := range [...]election.NodeID{c.Holder, c.Next[0], c.Next[1]} {
			if id != 0 && !slices.Contains(nodes, id) {
				nodes = append(nodes, id)
			}
		}
	}
	return nodes
}

func (nodes roster) appendPlace(b []byte, id election.NodeID) []byte {
	return binary.AppendUvarint(b, uint64(slices.Index(nodes, id)+1))
}

func (r *reader) node(nodes roster) election.NodeID {
	place := r.uvarint()
	if place == 0 || !r.require(place <= uint64(len(nodes)), "a claim names an unlisted node") {
		return 0
	}
	return nodes[place-1]
}

func appendHeartbeat(b []byte, hb election.Heartbeat) []byte {
	b = slices.Grow(b, 10*(len(hb.Heard)+len(hb.Claims)))
	b = binary.AppendUvarint(appendPulse(b, hb), uint64(len(hb.Heard)))
	for _, h := range hb.Heard {
		b = appendDuration(appendID(b, h.Node), h.Age, time.Millisecond)
	}
	nodes := newRoster(hb)
	b = binary.AppendUvarint(b, uint64(len(nodes)-len(hb.Heard)))
	for _, id := range nodes[len(hb.Heard):] {
		b = appendID(b, id)
	}
	return appendClaims(b, hb.Claims, nodes)
}

// appendPulse appends the phase, the flags and the interval.
func appendPulse(b []byte, hb election.Heartbeat) []byte {
	return appendDuration(append(b, byte(hb.Phase), bit(hb.Ask, flagAsk)), hb.Interval, time.Microsecond)
}

func (r *reader) pulse() election.Heartbeat {
	hb := election.Heartbeat{Phase: election.Phase(r.byte()), Ask: r.byte()&flagAsk != 0}
	r.require(hb.Phase <= election.Gone, "unknown phase")
	hb.Interval = r.duration(time.Microsecond)
	return hb
}

func (r *reader) heartbeat() election.Heartbeat {
	hb := r.pulse()
	heard := r.count(9)
	nodes := make(roster, 0, heard)
	hb.Heard = slices.Grow(hb.Heard, heard)
	for range heard {
		h := election.Heard{Node: r.id(), Age: r.duration(time.Millisecond)}
		hb.Heard, nodes = append(hb.Heard, h), append(nodes, h.Node)
	}
	for range r.count(8) {
		nodes = append(nodes, r.id())
	}
	hb.Claims = r.claims(nodes)
	return hb
}

func bit(set bool, value byte) byte {
	if set {
		return value
	}
	return 0
}
