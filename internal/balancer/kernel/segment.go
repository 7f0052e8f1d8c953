package kernel

import (
	"cmp"
	"encoding/binary"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"drover/internal/socket"
)

const (
	flagRST = 0x04
	flagACK = 0x10
)

// reset answers the peer of a tuple with a reset.
func (r rawSockets) reset(t tuple, seq, ack uint32) { r.segment(t, seq, ack, flagRST|flagACK) }

// probe sends a segment that is outside any likely window. A peer that has the
// connection answers with an acknowledgement, and any other with a reset whose sequence
// number is ack (RFC 9293, 3.10.7).
func (r rawSockets) probe(t tuple, ack uint32) { r.segment(t, 0, ack, flagACK) }

func (r rawSockets) segment(t tuple, seq, ack uint32, flags byte) {
	from, to := t.listener().addrPort(), t.peer().addrPort()
	r.send(unix.IPPROTO_RAW, to.Addr(), tcpPacket(from, to, seq, ack, flags), nil)
}

// sendOversize sends on a datagram that the programs cannot, as it needs fragments.
func (r rawSockets) sendOversize(ev *event, payload []byte) {
	const headerSize, checksumAt = 8, 6
	t := ev.Tuple
	if ev.From == clientSide {
		t = ev.Flow.Mapping.backward(t)
	}
	from, to := t.Front.addr(), t.Peer.addr()
	datagram := slices.Concat(t.FrontPort[:], t.PeerPort[:], make([]byte, 4), payload)
	binary.BigEndian.PutUint16(datagram[4:], uint16(headerSize+len(payload)))
	seal(from, to, unix.IPPROTO_UDP, datagram, checksumAt)
	source := unix.PktInfo6(&unix.Inet6Pktinfo{Addr: from.As16()})
	if from.Is4() {
		source = unix.PktInfo4(&unix.Inet4Pktinfo{Spec_dst: from.As4()})
	}
	r.send(unix.IPPROTO_UDP, to, datagram, source)
}

func tcpPacket(from, to netip.AddrPort, seq, ack uint32, flags byte) []byte {
	const checksumAt = 16
	segment := make([]byte, 20)
	binary.BigEndian.PutUint16(segment, from.Port())
	binary.BigEndian.PutUint16(segment[2:], to.Port())
	binary.BigEndian.PutUint32(segment[4:], seq)
	binary.BigEndian.PutUint32(segment[8:], ack)
	segment[12], segment[13] = byte(len(segment)/4<<4), flags
	return ipPacket(from.Addr(), to.Addr(), unix.IPPROTO_TCP, segment, checksumAt)
}

// ipPacket puts a header in front of a payload, and fills in the payload's checksum.
func ipPacket(from, to netip.Addr, protocol byte, payload []byte, checksumAt int) []byte {
	const hops = 64
	addresses := append(from.AsSlice(), to.AsSlice()...)
	length := binary.BigEndian.AppendUint16(nil, uint16(len(payload)))
	seal(from, to, protocol, payload, checksumAt)
	if from.Is6() {
		return slices.Concat([]byte{6 << 4, 0, 0, 0}, length, []byte{protocol, hops}, addresses, payload)
	}
	header := append([]byte{4<<4 | 5, 0, 0, 0, 0, 0, 0, 0, hops, protocol, 0, 0}, addresses...)
	binary.BigEndian.PutUint16(header[2:], uint16(len(header)+len(payload)))
	binary.BigEndian.PutUint16(header[10:], socket.Checksum(header))
	return append(header, payload...)
}

// seal fills in a checksum that covers the addresses too. To UDP, 0 would mean none.
func seal(from, to netip.Addr, protocol byte, payload []byte, checksumAt int) {
	pseudo := binary.BigEndian.AppendUint16(slices.Concat(from.AsSlice(), to.AsSlice(), []byte{0, protocol}), uint16(len(payload)))
	binary.BigEndian.PutUint16(payload[checksumAt:], cmp.Or(socket.Checksum(append(pseudo, payload...)), 0xffff))
}
