package vrrp

import (
	"errors"
	"fmt"
	"net"
	"net/netip"

	netipv4 "golang.org/x/net/ipv4"
	netipv6 "golang.org/x/net/ipv6"
	"golang.org/x/sys/unix"

	"drover/internal/socket"
)

// maxPacket holds an advert of 255 IPv6 addresses, or any IPv4 header and advert.
const maxPacket = headerSize + 255*16

// rawSocket is a raw VRRP socket of one IP version on one interface.
type rawSocket struct {
	family  family
	ifindex int
	conn    *net.IPConn
}

// openSocket joins the multicast group even for unicast, to notice a router
// that was set up the other way.
func openSocket(f family, link *net.Interface) (*rawSocket, error) {
	conn, err := net.ListenIP(fmt.Sprintf("%s:%d", [families]string{"ip4", "ip6"}[f], protocol), nil)
	if err != nil {
		return nil, err
	}
	s := &rawSocket{family: f, ifindex: link.Index, conn: conn}
	err = socket.Use(conn, func(fd int) error { return unix.BindToDevice(fd, link.Name) })
	everyRouter := &net.IPAddr{IP: group(f).AsSlice()}
	if err == nil && f == ipv4 {
		c := netipv4.NewPacketConn(conn)
		err = errors.Join(c.JoinGroup(link, everyRouter), c.SetMulticastLoopback(false),
			c.SetTTL(onLinkHops), c.SetMulticastTTL(onLinkHops), c.SetTOS(droverClass))
	} else if err == nil {
		c := netipv6.NewPacketConn(conn)
		err = errors.Join(c.JoinGroup(link, everyRouter), c.SetMulticastLoopback(false),
			c.SetHopLimit(onLinkHops), c.SetMulticastHopLimit(onLinkHops), c.SetTrafficClass(droverClass),
			c.SetControlMessage(netipv6.FlagDst|netipv6.FlagHopLimit|netipv6.FlagTrafficClass, true))
	}
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return s, nil
}

// send never waits. It names the source, which the kernel might otherwise take
// from the floating addresses.
func (s *rawSocket) send(p packet) error {
	return socket.Use(s.conn, func(fd int) error {
		if s.family == ipv4 {
			from := unix.PktInfo4(&unix.Inet4Pktinfo{Ifindex: int32(s.ifindex), Spec_dst: p.from.As4()})
			return unix.Sendmsg(fd, p.payload, from, &unix.SockaddrInet4{Addr: p.to.As4()}, unix.MSG_DONTWAIT)
		}
		from := unix.PktInfo6(&unix.Inet6Pktinfo{Ifindex: uint32(s.ifindex), Addr: p.from.As16()})
		return unix.Sendmsg(fd, p.payload, from, &unix.SockaddrInet6{Addr: p.to.As16()}, unix.MSG_DONTWAIT)
	})
}

// serve hands on each packet until the socket is closed. The payload is valid
// only during the call.
func (s *rawSocket) serve(receive func(packet)) {
	buf, control := make([]byte, maxPacket), make([]byte, 256)
	for {
		n, controlSize, _, from, err := s.conn.ReadMsgIP(buf, control)
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			continue
		}
		var p packet
		if s.family == ipv4 {
			p, err = parseIPv4(buf[:n])
		} else {
			p, err = parseIPv6(buf[:n], control[:controlSize], from.IP)
		}
		if err == nil {
			receive(p)
		}
	}
}

func parseIPv4(b []byte) (packet, error) {
	h, err := netipv4.ParseHeader(b)
	if err != nil {
		return packet{}, err
	}
	return packet{route{toAddr(h.Src).Unmap(), toAddr(h.Dst).Unmap()}, h.TTL, h.TOS, b[h.Len:]}, nil
}

// parseIPv6 reads the header from the control messages, as a raw IPv6 socket
// does not deliver it.
func parseIPv6(b, control []byte, from net.IP) (packet, error) {
	var h netipv6.ControlMessage
	if err := h.Parse(control); err != nil {
		return packet{}, err
	}
	return packet{route{toAddr(from), toAddr(h.Dst)}, h.HopLimit, h.TrafficClass, b}, nil
}

func toAddr(ip net.IP) netip.Addr {
	addr, _ := netip.AddrFromSlice(ip)
	return addr
}
