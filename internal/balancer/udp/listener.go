package udp

import (
	"errors"
	"net/netip"
	"os"

	"golang.org/x/sys/unix"

	"drover/internal/balancer/loop"
	"drover/internal/socket"
)

// listener reads from a duplicate of a socket that other processes may hold too.
type listener struct {
	server   *Server
	relay    *Relay
	fd       int
	inode    uint64
	slot     loop.Slot
	watching bool
}

// flow identifies a session.
type flow struct {
	listener *listener
	client   netip.AddrPort
	zone     uint32     // of a link-local client
	asked    netip.Addr // the address that the client sent to
}

// identify returns the inode of a socket, and a duplicate if its inode is not known.
func identify(file *os.File, known uint64) (fd int, inode uint64, err error) {
	fd = -1
	err = socket.Use(file, func(descriptor int) (err error) {
		var stat unix.Stat_t
		if err = unix.Fstat(descriptor, &stat); err != nil || stat.Ino == known {
			inode = known
		} else if err = prepare(descriptor); err == nil {
			inode = stat.Ino
			fd, err = unix.FcntlInt(uintptr(descriptor), unix.F_DUPFD_CLOEXEC, 0)
		}
		return err
	})
	return fd, inode, err
}

func prepare(fd int) error {
	if protocol, err := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_PROTOCOL); err != nil || protocol != unix.IPPROTO_UDP {
		return errors.New("not a UDP socket")
	}
	_ = unix.SetsockoptInt(fd, unix.SOL_IPV6, unix.IPV6_RECVPKTINFO, 1) // fails on an IPv4 socket
	return errors.Join(unix.SetsockoptInt(fd, unix.SOL_IP, unix.IP_PKTINFO, 1), unix.SetNonblock(fd, true))
}

// Ready passes a batch of datagrams on.
func (l *listener) Ready(loop.Events) {
	s := l.server
	for range batch {
		n, oobn, _, from, err := unix.Recvmsg(l.fd, s.buf[:], s.oob[:], 0)
		if err != nil {
			return
		}
		f := flow{listener: l, asked: askedAddress(s.oob[:oobn])}
		switch from := from.(type) {
		case *unix.SockaddrInet4:
			f.client = netip.AddrPortFrom(netip.AddrFrom4(from.Addr), uint16(from.Port))
		case *unix.SockaddrInet6:
			f.client, f.zone = netip.AddrPortFrom(netip.AddrFrom16(from.Addr).Unmap(), uint16(from.Port)), from.ZoneId
		}
		l.relay.forward(f, from, s.buf[:n])
	}
}

// askedAddress is the address that a datagram's answer must come from. For a
// broadcast that is the interface's own; for an IPv6 multicast, none.
func askedAddress(oob []byte) (asked netip.Addr) {
	for len(oob) > 0 {
		header, data, rest, err := unix.ParseOneSocketControlMessage(oob)
		switch {
		case err != nil:
			return asked
		case header.Level == unix.SOL_IP && header.Type == unix.IP_PKTINFO && len(data) >= unix.SizeofInet4Pktinfo:
			if local := netip.AddrFrom4([4]byte(data[4:])); !local.IsUnspecified() {
				return local
			}
			return netip.AddrFrom4([4]byte(data[8:])) // it was queued before the option was set
		case header.Level == unix.SOL_IPV6 && header.Type == unix.IPV6_PKTINFO && len(data) >= unix.SizeofInet6Pktinfo:
			if ip := netip.AddrFrom16([16]byte(data)).Unmap(); !ip.IsMulticast() {
				asked = ip
			}
		}
		oob = rest
	}
	return asked
}

// sourceMessage makes a datagram leave from ip. It names no interface, as the way
// back may be another than the way in.
func sourceMessage(ip netip.Addr) []byte {
	switch {
	case ip.Is4():
		return unix.PktInfo4(&unix.Inet4Pktinfo{Spec_dst: ip.As4()})
	case ip.Is6():
		return unix.PktInfo6(&unix.Inet6Pktinfo{Addr: ip.As16()})
	}
	return nil
}

func (l *listener) unwatch() {
	if l.watching {
		l.watching = false
		l.server.loop.Unwatch(l.fd, l.slot)
	}
}

// close ends the listener and its sessions.
func (l *listener) close() {
	l.unwatch()
	l.relay.end(func(s *session) bool { return s.listener == l })
	unix.Close(l.fd)
}
