package address

import (
	"encoding/binary"
	"net"
	"net/netip"
	"slices"

	"github.com/mdlayher/arp"
	"github.com/mdlayher/ndp"
	"golang.org/x/sys/unix"
)

const (
	ethernetHeader = 14
	ipv6Header     = 40
	minimumFrame   = 60
	ndpHopLimit    = 255 // RFC 4861, 7.1
)

var broadcast = [6]byte{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}

func ethernetFrame(to, from [6]byte, etherType uint16, payload []byte) []byte {
	frame := slices.Concat(to[:], from[:], binary.BigEndian.AppendUint16(nil, etherType), payload)
	return append(frame, make([]byte, max(0, minimumFrame-len(frame)))...)
}

// arpFrame returns nil unless both addresses are IPv4.
func arpFrame(op arp.Operation, to, from [6]byte, sender, target netip.Addr) []byte {
	targetMAC := make(net.HardwareAddr, 6)
	if op == arp.OperationReply {
		targetMAC = from[:] // what makes a reply gratuitous, to Linux
	}
	packet, err := arp.NewPacket(op, from[:], sender, targetMAC, target)
	if err != nil {
		return nil
	}
	payload, err := packet.MarshalBinary()
	if err != nil {
		return nil
	}
	return ethernetFrame(to, from, unix.ETH_P_ARP, payload)
}

// ndpFrame returns nil unless all addresses are IPv6. dest is a multicast group.
func ndpFrame(from [6]byte, source, dest netip.Addr, m ndp.Message) []byte {
	body, err := ndp.MarshalMessageChecksum(m, source, dest)
	if err != nil {
		return nil
	}
	header := []byte{0x60, 0, 0, 0, byte(len(body) >> 8), byte(len(body)), unix.IPPROTO_ICMPV6, ndpHopLimit}
	group := dest.As16()
	to := [6]byte{0x33, 0x33, group[12], group[13], group[14], group[15]}
	return ethernetFrame(to, from, unix.ETH_P_IPV6, slices.Concat(header, source.AsSlice(), group[:], body))
}

// announcements tell the link that ip is at mac. IPv4 stacks differ in whether
// they heed a request or a reply, so both are sent.
func announcements(mac [6]byte, ip netip.Addr, router bool) [][]byte {
	if ip.Is4() {
		return [][]byte{arpFrame(arp.OperationRequest, broadcast, mac, ip, ip), arpFrame(arp.OperationReply, broadcast, mac, ip, ip)}
	}
	return [][]byte{ndpFrame(mac, ip, netip.IPv6LinkLocalAllNodes(), &ndp.NeighborAdvertisement{
		Router: router, Override: true, TargetAddress: ip,
		Options: []ndp.Option{&ndp.LinkLayerAddress{Direction: ndp.Target, Addr: mac[:]}},
	})}
}

// question asks who has target. Without a valid own address it is a probe that
// teaches no cache anything (RFC 5227).
func question(to, from [6]byte, own, target netip.Addr) []byte {
	if target.Is4() {
		if !own.IsValid() {
			own = netip.IPv4Unspecified()
		}
		return arpFrame(arp.OperationRequest, to, from, own, target)
	}
	group, err := ndp.SolicitedNodeMulticast(target)
	if err != nil {
		return nil
	}
	ask := &ndp.NeighborSolicitation{TargetAddress: target}
	if own.IsValid() {
		ask.Options = []ndp.Option{&ndp.LinkLayerAddress{Direction: ndp.Source, Addr: from[:]}}
	} else {
		own = netip.IPv6Unspecified()
	}
	return ndpFrame(from, own, group, ask)
}

// sighting is an ARP or NDP packet from some host.
type sighting struct {
	index   int
	mac, to [6]byte
	reply   bool
	about   netip.Addr // the IP that it asks for, or that it answers
	claims  netip.Addr // the IP that the host says it has; may be unspecified
}

func parseFrame(frame []byte) (sighting, bool) {
	if len(frame) < ethernetHeader {
		return sighting{}, false
	}
	seen, payload := sighting{to: [6]byte(frame), mac: [6]byte(frame[6:])}, frame[ethernetHeader:]
	switch binary.BigEndian.Uint16(frame[12:]) {
	case unix.ETH_P_ARP:
		const size, operation, sender, target = 28, 6, 14, 24
		if len(payload) < size || binary.BigEndian.Uint16(payload[2:]) != unix.ETH_P_IP || payload[4] != 6 || payload[5] != 4 {
			return sighting{}, false
		}
		seen.claims = netip.AddrFrom4([4]byte(payload[sender:]))
		seen.about = netip.AddrFrom4([4]byte(payload[target:]))
		seen.reply = arp.Operation(binary.BigEndian.Uint16(payload[operation:])) == arp.OperationReply
	case unix.ETH_P_IPV6:
		const size, source, dest, target = ipv6Header + 24, 8, 24, ipv6Header + 8
		if len(payload) < size || payload[6] != unix.IPPROTO_ICMPV6 || payload[7] != ndpHopLimit {
			return sighting{}, false
		}
		switch payload[ipv6Header] {
		case neighbourSolicitation:
			seen.claims = netip.AddrFrom16([16]byte(payload[source:]))
			seen.about = netip.AddrFrom16([16]byte(payload[target:]))
		case neighbourAdvertisement:
			seen.claims = netip.AddrFrom16([16]byte(payload[target:]))
			seen.about, seen.reply = netip.AddrFrom16([16]byte(payload[dest:])), true
		default:
			return sighting{}, false
		}
	default:
		return sighting{}, false
	}
	return seen, true
}

// ICMPv6 types.
const (
	neighbourSolicitation  = 135
	neighbourAdvertisement = 136
)
