package heartbeat

import (
	"encoding/binary"
	"slices"

	"drover/internal/election"
	"drover/internal/lease"
	"drover/internal/lease/majority"
)

// The body of a message about leases is:
//
//	1   flags; unknown ones are ignored
//	v v the roll's epoch and floor
//	v + its voters: 8 ID
//	v + its former voters: 8 ID
//	v v the fencing number, and the ceiling
//	8 v the question: run, time in nanoseconds
//	v + keys: 4 each
//
// Only a cluster that has had an exclusive address sends any, so releases
// that do not know the kind never meet it in an upgrade.
const (
	flagAnswer = 1 << iota
	flagSealed
)

// SealLease is Seal for a message about leases.
func (c *Codec) SealLease(to election.NodeID, m majority.Message) []byte {
	b := c.begin(kindLease, to, c.sessions[to].last)
	b = append(b, bit(m.Answer, flagAnswer)|bit(m.Sealed, flagSealed))
	b = binary.AppendUvarint(b, m.Roll.Epoch)
	b = binary.AppendUvarint(b, m.Roll.Floor)
	b = appendIDs(b, m.Roll.Voters)
	b = appendIDs(b, m.Roll.Former)
	b = binary.AppendUvarint(b, m.Fence)
	b = binary.AppendUvarint(b, m.Ceiling)
	b = binary.BigEndian.AppendUint64(b, m.Run)
	b = binary.AppendUvarint(b, uint64(m.Asked))
	b = binary.AppendUvarint(b, uint64(len(m.Keys)))
	for _, key := range m.Keys {
		b = binary.BigEndian.AppendUint32(b, uint32(key))
	}
	return c.sign(b)
}

func appendIDs(b []byte, ids []election.NodeID) []byte {
	b = binary.AppendUvarint(b, uint64(len(ids)))
	for _, id := range ids {
		b = appendID(b, id)
	}
	return b
}

func (r *reader) ids() (ids []election.NodeID) {
	for range r.count(8) {
		ids = append(ids, r.id())
	}
	r.require(slices.IsSorted(ids), "voters are out of order")
	return ids
}

func (r *reader) lease() *majority.Message {
	flags := r.byte()
	m := &majority.Message{Answer: flags&flagAnswer != 0, Sealed: flags&flagSealed != 0}
	m.Roll.Epoch = r.uvarint()
	m.Roll.Floor = r.uvarint()
	m.Roll.Voters = r.ids()
	m.Roll.Former = r.ids()
	m.Fence = r.uvarint()
	m.Ceiling = r.uvarint()
	m.Run = binary.BigEndian.Uint64(r.bytes(8))
	m.Asked = lease.Instant(r.duration(1))
	for range r.count(4) {
		m.Keys = append(m.Keys, election.Key(binary.BigEndian.Uint32(r.bytes(4))))
	}
	return m
}
