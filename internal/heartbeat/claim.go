package heartbeat

import (
	"encoding/binary"
	"net/netip"
	"slices"
	"time"

	"drover/internal/election"
)

// A claim is its key in 4 bytes, a byte of the bits below, and the fields that
// those announce, in this order. A field that is left out is as in the last
// claim of the same series, or zero in the first. Claims of a node in charge
// form one series and the rest another, as each are much alike.
const (
	inSeries      = 1 << iota // which of the two
	hasState                  // 1 state, 1 cause
	hasFitness                // 1
	hasPreference             // 1
	hasTenure                 // v milliseconds
	hasHolder                 // v place in the roster
	hasNext                   // v v likewise
	hasVia                    // 6 MAC; IPv4, then IPv6: 1 length, bytes
)

// The state byte. Unknown bits are ignored.
const (
	stateRole        = 0b11
	stateReady       = 1 << 2
	stateDeaf        = 1 << 3
	statePinned      = 1 << 4
	stateCeded       = 1 << 5
	stateUnannounced = 1 << 6
)

func state(c *election.Claim) byte {
	return byte(c.Role)&stateRole | bit(c.Ready, stateReady) | bit(c.Deaf, stateDeaf) |
		bit(c.Pinned, statePinned) | bit(c.Ceded, stateCeded) | bit(c.Unannounced, stateUnannounced)
}

func appendClaims(b []byte, claims []election.Claim, nodes roster) []byte {
	b = binary.AppendUvarint(b, uint64(len(claims)))
	last := [2]*election.Claim{{}, {}}
	for i := range claims {
		c := &claims[i]
		series := bit(c.Role.InCharge(), inSeries)
		b = appendClaim(b, c, series|differences(c, last[series]), nodes)
		last[series] = c
	}
	return b
}

func differences(c, last *election.Claim) byte {
	return bit(state(c) != state(last) || c.Cause != last.Cause, hasState) |
		bit(c.Fitness != last.Fitness, hasFitness) |
		bit(c.Preference != last.Preference, hasPreference) |
		bit(c.Tenure.Milliseconds() != last.Tenure.Milliseconds(), hasTenure) |
		bit(c.Holder != last.Holder, hasHolder) |
		bit(c.Next != last.Next, hasNext) |
		bit(c.Via != last.Via, hasVia)
}

func appendClaim(b []byte, c *election.Claim, fields byte, nodes roster) []byte {
	b = append(binary.BigEndian.AppendUint32(b, uint32(c.Key)), fields)
	if fields&hasState != 0 {
		b = append(b, state(c), byte(c.Cause))
	}
	if fields&hasFitness != 0 {
		b = append(b, byte(c.Fitness))
	}
	if fields&hasPreference != 0 {
		b = append(b, c.Preference)
	}
	if fields&hasTenure != 0 {
		b = appendDuration(b, c.Tenure, time.Millisecond)
	}
	if fields&hasHolder != 0 {
		b = nodes.appendPlace(b, c.Holder)
	}
	if fields&hasNext != 0 {
		b = nodes.appendPlace(nodes.appendPlace(b, c.Next[0]), c.Next[1])
	}
	if fields&hasVia != 0 {
		b = appendAddr(appendAddr(append(b, c.Via.MAC[:]...), c.Via.V4), c.Via.V6)
	}
	return b
}

// appendAddr leaves out the zone, which means nothing on another host.
func appendAddr(b []byte, ip netip.Addr) []byte {
	raw := ip.AsSlice()
	return append(append(b, byte(len(raw))), raw...)
}

func (r *reader) claims(nodes roster) []election.Claim {
	var (
		n      = r.count(5)
		claims = slices.Grow([]election.Claim(nil), n)
		last   [2]election.Claim
	)
	for range n {
		key, fields := binary.BigEndian.Uint32(r.bytes(4)), r.byte()
		c := &last[fields&inSeries]
		c.Key = election.Key(key)
		r.amend(c, fields, nodes)
		claims = append(claims, *c)
	}
	return claims
}

func (r *reader) amend(c *election.Claim, fields byte, nodes roster) {
	if fields&hasState != 0 {
		s := r.byte()
		c.Role, c.Cause = election.Role(s&stateRole), election.Cause(r.byte())
		c.Ready, c.Deaf, c.Pinned, c.Ceded = s&stateReady != 0, s&stateDeaf != 0, s&statePinned != 0, s&stateCeded != 0
		c.Unannounced = s&stateUnannounced != 0
	}
	if fields&hasFitness != 0 {
		c.Fitness = election.Fitness(r.byte())
	}
	if fields&hasPreference != 0 {
		c.Preference = r.byte()
	}
	if fields&hasTenure != 0 {
		c.Tenure = r.duration(time.Millisecond)
	}
	if fields&hasHolder != 0 {
		c.Holder = r.node(nodes)
	}
	if fields&hasNext != 0 {
		c.Next = [2]election.NodeID{r.node(nodes), r.node(nodes)}
	}
	if fields&hasVia != 0 {
		c.Via = election.Via{MAC: [6]byte(r.bytes(6)), V4: r.addr(), V6: r.addr()}
	}
}

func (r *reader) addr() netip.Addr {
	raw := r.bytes(int(r.byte()))
	ip, ok := netip.AddrFromSlice(raw)
	r.require(ok || len(raw) == 0, "bad IP address")
	return ip
}
