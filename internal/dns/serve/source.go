package serve

import (
	"errors"
	"net"

	"golang.org/x/sys/unix"
)

// prepareUDP enlarges a socket's buffers and, if it is bound to every address,
// has the kernel tell which one each query was sent to.
func prepareUDP(conn *net.UDPConn) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	local, _ := conn.LocalAddr().(*net.UDPAddr)
	return errors.Join(raw.Control(func(descriptor uintptr) {
		fd := int(descriptor)
		for forced, plain := range map[int]int{unix.SO_RCVBUFFORCE: unix.SO_RCVBUF, unix.SO_SNDBUFFORCE: unix.SO_SNDBUF} {
			if unix.SetsockoptInt(fd, unix.SOL_SOCKET, forced, socketBuffer) != nil {
				_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, plain, socketBuffer) // the default works too
			}
		}
		// With CAP_NET_ADMIN, a reply can still leave after its address has moved on.
		_ = unix.SetsockoptInt(fd, unix.SOL_IP, unix.IP_TRANSPARENT, 1)
		switch {
		case !local.IP.IsUnspecified():
		case len(local.IP) == net.IPv4len:
			err = unix.SetsockoptInt(fd, unix.SOL_IP, unix.IP_PKTINFO, 1)
		default: // it reports IPv4 addresses too, as mapped ones
			err = unix.SetsockoptInt(fd, unix.SOL_IPV6, unix.IPV6_RECVPKTINFO, 1)
		}
	}), err)
}

// replySource turns the control message that came with a query into the one that
// makes its reply leave from the address that was asked. It names no interface,
// as the way back may be another.
func replySource(received []byte) []byte {
	if len(received) == 0 {
		return nil
	}
	header, data, _, err := unix.ParseOneSocketControlMessage(received)
	switch {
	case err != nil:
	case header.Level == unix.SOL_IP && len(data) == unix.SizeofInet4Pktinfo:
		return unix.PktInfo4(&unix.Inet4Pktinfo{Spec_dst: [4]byte(data[8:])})
	case header.Level == unix.SOL_IPV6 && len(data) == unix.SizeofInet6Pktinfo:
		return unix.PktInfo6(&unix.Inet6Pktinfo{Addr: [16]byte(data)})
	}
	return nil
}
