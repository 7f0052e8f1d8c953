package doctor

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"slices"
	"unsafe"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"drover/internal/address"
)

const (
	protocolVRRP = 112
	udpHeader    = 8
	// probeMSS marks a SYN as a probe. Linux puts this option first.
	probeMSS = 1003
	// tapBuffer holds a whole visit's probes, which are read only at its end.
	tapBuffer = 16 << 20
)

// mark identifies a probe on the wire.
type mark struct {
	Protocol uint8  `json:"protocol"`
	ID       uint32 `json:"id"` // the probe's, or for TCP both ports
	// Router is set for a real VRRP advert. ID is then its virtual router's.
	Router netip.Addr `json:"router,omitzero"`
}

// hearing is where a machine saw which probes.
type hearing struct {
	Left      []mark `json:"left"`      // on the way out, past the firewall
	Arrived   []mark `json:"arrived"`   // on the way in, before the firewall
	Delivered []mark `json:"delivered"` // on the way in, past the firewall
}

// taps watch probes on both sides of the host's firewall, and take nothing away
// from the programs that own the ports. A packet socket sees the wire, and a raw IP
// socket gets a copy of what the input hook has let through.
type taps struct {
	visit uint32
	wire  int
	raw   []rawTap
}

type rawTap struct {
	fd       int
	protocol uint8
	v6       bool // its packets come without their IP header
}

// probeFilter accepts only VRRP, and this visit's probes.
func probeFilter(visit uint32) []bpf.Instruction {
	// SKF_NET_OFF makes an offset count from the IP header, on any kind of socket.
	const network = 0xfff00000
	family := func(protocolAt, headerSize uint32) []bpf.Instruction {
		transport := network + headerSize
		return []bpf.Instruction{
			bpf.LoadAbsolute{Off: network + protocolAt, Size: 1},
			bpf.JumpIf{Val: protocolVRRP, SkipTrue: 8},
			bpf.JumpIf{Val: unix.IPPROTO_UDP, SkipFalse: 2},
			bpf.LoadAbsolute{Off: transport + udpHeader + visitAt, Size: 4},
			bpf.JumpIf{Val: visit, SkipTrue: 5, SkipFalse: 6},
			bpf.JumpIf{Val: unix.IPPROTO_TCP, SkipFalse: 5},
			bpf.LoadAbsolute{Off: transport + 13, Size: 1},
			bpf.JumpIf{Cond: bpf.JumpBitsSet, Val: tcpACK, SkipTrue: 3},
			bpf.LoadAbsolute{Off: transport + 20, Size: 4},
			bpf.JumpIf{Val: mssOption, SkipFalse: 1},
			bpf.RetConstant{Val: 128},
			bpf.RetConstant{Val: 0},
		}
	}
	v4, v6 := family(9, 20), family(6, 40)
	return slices.Concat([]bpf.Instruction{
		bpf.LoadExtension{Num: bpf.ExtProto},
		bpf.JumpIf{Val: unix.ETH_P_IP, SkipFalse: uint8(len(v4))},
	}, v4, []bpf.Instruction{
		bpf.JumpIf{Val: unix.ETH_P_IPV6, SkipFalse: uint8(len(v6) - 1)},
	}, v6)
}

const (
	tcpACK    = 0x10
	mssOption = 2<<24 | 4<<16 | probeMSS
)

// openTaps also joins VRRP's group at each of the places.
func openTaps(visit uint32, routers []address.Place) (*taps, error) {
	program, err := bpf.Assemble(probeFilter(visit))
	if err != nil {
		return nil, err
	}
	open := func(domain, kind, protocol int) (int, error) {
		fd, err := unix.Socket(domain, kind|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, protocol)
		if err != nil {
			return -1, err
		}
		if unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, tapBuffer) != nil {
			_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, tapBuffer) // as much as is allowed
		}
		filter := unix.SockFprog{Len: uint16(len(program)), Filter: (*unix.SockFilter)(unsafe.Pointer(&program[0]))}
		return fd, unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &filter)
	}
	// The raw taps open first and are drained last, so that an advert cannot seem
	// to have arrived without being delivered.
	t := &taps{visit: visit, wire: -1}
	for _, domain := range []int{unix.AF_INET, unix.AF_INET6} {
		for _, protocol := range []uint8{unix.IPPROTO_TCP, unix.IPPROTO_UDP, protocolVRRP} {
			fd, err := open(domain, unix.SOCK_RAW, int(protocol))
			if errors.Is(err, unix.EAFNOSUPPORT) {
				break
			}
			tap := rawTap{fd, protocol, domain == unix.AF_INET6}
			t.raw = append(t.raw, tap)
			if err != nil {
				t.close()
				return nil, err
			}
			if protocol == protocolVRRP {
				tap.join(routers)
			}
		}
	}
	if t.wire, err = open(unix.AF_PACKET, unix.SOCK_DGRAM, 0); err == nil {
		everything := binary.NativeEndian.Uint16([]byte{0, unix.ETH_P_ALL})
		err = unix.Bind(t.wire, &unix.SockaddrLinklayer{Protocol: everything})
	}
	if err != nil {
		t.close()
		return nil, err
	}
	return t, nil
}

func vrrpGroup(like netip.Addr) netip.Addr {
	if like.Is4() {
		return netip.AddrFrom4([4]byte{224, 0, 0, 18})
	}
	return netip.MustParseAddr("ff02::12")
}

// join ignores errors, as two addresses may share a link.
func (t rawTap) join(places []address.Place) {
	for _, p := range places {
		if group := vrrpGroup(p.IP); group.Is6() && t.v6 {
			_ = unix.SetsockoptIPv6Mreq(t.fd, unix.SOL_IPV6, unix.IPV6_JOIN_GROUP, &unix.IPv6Mreq{Multiaddr: group.As16(), Interface: uint32(p.Index)})
		} else if group.Is4() && !t.v6 {
			_ = unix.SetsockoptIPMreqn(t.fd, unix.SOL_IP, unix.IP_ADD_MEMBERSHIP, &unix.IPMreqn{Multiaddr: group.As4(), Ifindex: int32(p.Index)})
		}
	}
}

func (t *taps) close() {
	for _, tap := range t.raw {
		unix.Close(tap.fd)
	}
	go unix.Close(t.wire) // the kernel takes tens of milliseconds over it
}

func (t *taps) drain() (h hearing) {
	const most = 1 << 16 // packets, so that a flood of VRRP cannot keep it here
	buf := make([]byte, 128)
	read := func(fd int, take func(packet []byte, from unix.Sockaddr)) {
		for range most {
			n, from, err := unix.Recvfrom(fd, buf, 0)
			if err != nil {
				return
			}
			take(buf[:n], from)
		}
	}
	note := func(list *[]mark, protocol uint8, source netip.Addr, transport []byte) {
		if m, ok := parseMark(t.visit, protocol, source, transport); ok && len(*list) < 4096 && !slices.Contains(*list, m) {
			*list = append(*list, m)
		}
	}
	read(t.wire, func(packet []byte, from unix.Sockaddr) {
		protocol, source, transport := splitIP(packet)
		switch link, ok := from.(*unix.SockaddrLinklayer); {
		case !ok || link.Pkttype == unix.PACKET_OTHERHOST:
		case link.Pkttype == unix.PACKET_OUTGOING:
			note(&h.Left, protocol, source, transport)
		default:
			note(&h.Arrived, protocol, source, transport)
		}
	})
	for _, tap := range t.raw {
		read(tap.fd, func(packet []byte, from unix.Sockaddr) {
			if sender, ok := from.(*unix.SockaddrInet6); ok {
				note(&h.Delivered, tap.protocol, netip.AddrFrom16(sender.Addr), packet)
			} else {
				protocol, source, transport := splitIP(packet)
				note(&h.Delivered, protocol, source, transport)
			}
		})
	}
	return h
}

// splitIP returns no payload for a packet with options or extension headers,
// which no probe has.
func splitIP(packet []byte) (protocol uint8, source netip.Addr, payload []byte) {
	switch {
	case len(packet) >= 20 && packet[0] == 0x45:
		return packet[9], netip.AddrFrom4([4]byte(packet[12:])), packet[20:]
	case len(packet) >= 40 && packet[0]>>4 == 6:
		return packet[6], netip.AddrFrom16([16]byte(packet[8:])), packet[40:]
	}
	return 0, netip.Addr{}, nil
}

func parseMark(visit uint32, protocol uint8, source netip.Addr, transport []byte) (mark, bool) {
	word := binary.BigEndian.Uint32
	switch {
	case protocol == unix.IPPROTO_TCP && len(transport) >= 24:
		return mark{Protocol: protocol, ID: word(transport)}, word(transport[20:]) == mssOption
	case protocol == protocolVRRP && len(transport) >= 8 && transport[1] != 0:
		return mark{Protocol: protocol, ID: uint32(transport[1]), Router: source}, true
	case protocol == unix.IPPROTO_UDP && len(transport) >= udpHeader:
		transport = transport[udpHeader:]
	case protocol != protocolVRRP:
		return mark{}, false
	}
	if len(transport) < payloadSize || word(transport[visitAt:]) != visit {
		return mark{}, false
	}
	return mark{Protocol: protocol, ID: word(transport[idAt:])}, true
}
