package mesh

import (
	"errors"
	"net"
	"net/netip"
	"syscall"

	"golang.org/x/sys/unix"
)

// socketBuffer is large because datagrams for a dead neighbour stay charged to
// the socket while ARP asks for it, and must not crowd out those for the living.
const socketBuffer = 4 << 20

// udpSocket sends and receives envelopes on one UDP port, of every address.
type udpSocket struct {
	conn   *net.UDPConn
	raw    syscall.RawConn
	keys   *Keys
	port   uint16
	source netip.Addr // left to itself, the kernel might pick a floating address
	inet6  bool       // false on a kernel without IPv6
}

func listenUDP(keys *Keys, port uint16, source netip.Addr) (*udpSocket, error) {
	conn, err := net.ListenUDP("udp", &net.UDPAddr{Port: int(port)})
	if err != nil {
		return nil, err
	}
	s := &udpSocket{conn: conn, keys: keys, port: port, source: source}
	if s.raw, err = conn.SyscallConn(); err == nil {
		err = s.raw.Control(func(fd uintptr) {
			domain, _ := unix.GetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_DOMAIN)
			s.inet6 = domain == unix.AF_INET6
			if unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_SNDBUFFORCE, socketBuffer) != nil {
				_ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_SNDBUF, socketBuffer) // as much as is allowed
			}
		})
	}
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return s, nil
}

func (s *udpSocket) send(to netip.Addr, kind kind, body []byte) {
	s.sendVia(0, s.source, to, kind, body)
}

// sendVia sends through an interface, or by the routes if ifindex is 0. It
// never waits, and a failure is as good as a loss.
func (s *udpSocket) sendVia(ifindex int, source, to netip.Addr, kind kind, body []byte) {
	if to = to.Unmap(); !to.IsValid() || to.Is6() && !s.inet6 {
		return
	}
	var target unix.Sockaddr
	if s.inet6 {
		target = &unix.SockaddrInet6{Addr: to.As16(), Port: int(s.port)}
	} else {
		target = &unix.SockaddrInet4{Addr: to.As4(), Port: int(s.port)}
	}
	var control []byte
	if source.Is4() && to.Is4() {
		control = unix.PktInfo4(&unix.Inet4Pktinfo{Ifindex: int32(ifindex), Spec_dst: source.As4()})
	} else if source.Is6() && to.Is6() {
		control = unix.PktInfo6(&unix.Inet6Pktinfo{Ifindex: uint32(ifindex), Addr: source.As16()})
	}
	datagram := s.keys.seal(kind, body)
	_ = s.raw.Control(func(fd uintptr) { _ = unix.Sendmsg(int(fd), datagram, control, target, unix.MSG_DONTWAIT) })
}

// serve hands on every datagram until the socket is closed.
func (s *udpSocket) serve(accept func(from netip.Addr, kind kind, body []byte), refuse func(from netip.Addr, why error)) {
	buf := make([]byte, maxEnvelope)
	for {
		n, from, err := s.conn.ReadFromUDPAddrPort(buf)
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			continue
		}
		sender := from.Addr().Unmap().WithZone("")
		if kind, body, err := s.keys.open(buf[:n]); err == nil {
			accept(sender, kind, body)
		} else if !errors.Is(err, errNotEnvelope) {
			refuse(sender, err)
		}
	}
}
