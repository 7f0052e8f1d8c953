package lab

import (
	"encoding/binary"
	"net"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"
)

const (
	ethernetHeaderLen      = 14
	arpLen                 = 28
	neighbourSolicitation  = 135
	neighbourAdvertisement = 136
)

// Frame is one captured Ethernet frame.
type Frame struct {
	Time time.Time
	Data []byte // from the Ethernet header on
}

// Destination is the MAC that the frame was sent to.
func (f Frame) Destination() net.HardwareAddr { return f.Data[:6] }

// Source is the MAC that sent the frame.
func (f Frame) Source() net.HardwareAddr { return f.Data[6:12] }

// EtherType says what the payload is, such as unix.ETH_P_ARP.
func (f Frame) EtherType() uint16 { return binary.BigEndian.Uint16(f.Data[12:]) }

// Payload is what follows the Ethernet header.
func (f Frame) Payload() []byte { return f.Data[ethernetHeaderLen:] }

// IP returns the protocol and payload of an IPv4 or IPv6 packet, and a nil
// payload for any other frame. It does not skip IPv6 extension headers.
func (f Frame) IP() (protocol uint8, payload []byte) {
	p := f.Payload()
	switch {
	case f.EtherType() == unix.ETH_P_IP && len(p) >= 20 && len(p) >= int(p[0]&0xf)*4:
		return p[9], p[int(p[0]&0xf)*4:]
	case f.EtherType() == unix.ETH_P_IPV6 && len(p) >= 40:
		return p[6], p[40:]
	}
	return 0, nil
}

// IsARP reports whether the frame is an ARP request or reply.
func (f Frame) IsARP() bool { return f.EtherType() == unix.ETH_P_ARP && len(f.Payload()) >= arpLen }

// IsND reports whether the frame is an IPv6 neighbour solicitation or advertisement.
func (f Frame) IsND() bool {
	protocol, p := f.IP()
	return protocol == unix.IPPROTO_ICMPV6 && len(p) >= 24 &&
		(p[0] == neighbourSolicitation || p[0] == neighbourAdvertisement)
}

// Claimed is the address that the frame teaches a neighbour's cache: the sender
// of an ARP packet, the source of a solicitation or the target of an
// advertisement. It is the zero Addr for other frames, and for probes.
func (f Frame) Claimed() netip.Addr {
	var ip netip.Addr
	switch _, icmp := f.IP(); {
	case f.IsARP():
		ip = netip.AddrFrom4([4]byte(f.Payload()[14:]))
	case f.IsND() && icmp[0] == neighbourAdvertisement:
		ip = netip.AddrFrom16([16]byte(icmp[8:]))
	case f.IsND():
		ip = netip.AddrFrom16([16]byte(f.Payload()[8:]))
	}
	if ip.IsUnspecified() {
		return netip.Addr{}
	}
	return ip
}
