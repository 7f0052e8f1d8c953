package heartbeat

import (
	"encoding/binary"
	"fmt"
	"time"

	"drover/internal/election"
)

// maxDuration bounds every duration in a packet, so that sums cannot overflow.
const maxDuration = 100 * 365 * 24 * time.Hour

// reader takes a packet apart. After the first fault it yields only zeros.
type reader struct {
	rest []byte
	err  error
}

func (r *reader) require(ok bool, fault string) bool {
	if !ok && r.err == nil {
		r.rest, r.err = nil, fmt.Errorf("%w: %s", ErrMalformed, fault)
	}
	return ok
}

func (r *reader) bytes(n int) []byte {
	if !r.require(n <= len(r.rest), "cut short") {
		return make([]byte, n)
	}
	b := r.rest[:n]
	r.rest = r.rest[n:]
	return b
}

func (r *reader) byte() byte { return r.bytes(1)[0] }

func (r *reader) id() election.NodeID { return election.NodeID(binary.BigEndian.Uint64(r.bytes(8))) }

func (r *reader) mark() mark {
	return mark{boot: binary.BigEndian.Uint64(r.bytes(8)), count: r.uvarint()}
}

func (r *reader) uvarint() uint64 {
	v, n := binary.Uvarint(r.rest)
	if !r.require(n > 0, "bad number") {
		return 0
	}
	r.rest = r.rest[n:]
	return v
}

// count reads the length of a list whose items take at least size bytes each,
// which keeps memory and time in proportion to the packet.
func (r *reader) count(size int) int {
	n := r.uvarint()
	if !r.require(n <= uint64(len(r.rest)/size), "a list is longer than the packet") {
		return 0
	}
	return int(n)
}

func (r *reader) duration(unit time.Duration) time.Duration {
	n := r.uvarint()
	if !r.require(n <= uint64(maxDuration/unit), "a duration is out of range") {
		return 0
	}
	return time.Duration(n) * unit
}

func appendDuration(b []byte, d, unit time.Duration) []byte {
	return binary.AppendUvarint(b, uint64(min(max(d, 0), maxDuration)/unit))
}
