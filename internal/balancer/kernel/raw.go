package kernel

import (
	"errors"
	"fmt"
	"net/netip"
	"os"

	"golang.org/x/sys/unix"

	"drover/internal/socket"
)

// A rawKind is one of the raw sockets from which a Path sends.
type rawKind struct{ family, protocol int }

// IPPROTO_RAW takes whole packets. IPPROTO_UDP adds the IP header, and so can make fragments.
var rawKinds = []rawKind{
	{unix.AF_INET, unix.IPPROTO_RAW}, {unix.AF_INET6, unix.IPPROTO_RAW},
	{unix.AF_INET, unix.IPPROTO_UDP}, {unix.AF_INET6, unix.IPPROTO_UDP},
}

func (k rawKind) String() string { return fmt.Sprintf("raw-%d-%d", k.family, k.protocol) }

// open returns a socket that can never be made to receive.
func (k rawKind) open() (int, error) {
	fd, err := unix.Socket(k.family, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, k.protocol)
	if err != nil {
		return -1, err
	}
	// A dead backend's segments wait for its neighbour entry, and must not fill the buffer.
	_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUFFORCE, 16<<20)
	// No packet comes to these addresses (RFC 7600, RFC 6666), so the kernel copies none for the filter.
	nowhere, level, freeBind := netip.MustParseAddr("192.0.0.8"), unix.SOL_IP, unix.IP_FREEBIND
	if k.family == unix.AF_INET6 {
		nowhere, level, freeBind = netip.MustParseAddr("100::"), unix.SOL_IPV6, unix.IPV6_FREEBIND
	}
	_, address := socket.Address(nowhere, 0)
	dropAll := unix.SockFprog{Len: 1, Filter: &unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K}}
	err = errors.Join(
		unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &dropAll),
		unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_LOCK_FILTER, 1),
		unix.SetsockoptInt(fd, level, freeBind, 1)) // also for a front in a handover, which is on no interface
	if err == nil && k.protocol == unix.IPPROTO_UDP {
		err = unix.Bind(fd, address)
	}
	if err != nil {
		unix.Close(fd)
		return -1, err
	}
	return fd, nil
}

// rawSockets send from a front. They report nothing: a datagram may be lost, and a peer
// that misses a segment is reset when it next sends.
type rawSockets map[rawKind]*os.File

func (r rawSockets) send(protocol int, to netip.Addr, packet, control []byte) {
	family, address := socket.Address(to, 0)
	_ = socket.Use(r[rawKind{family, protocol}], func(fd int) error { return unix.Sendmsg(fd, packet, control, address, 0) })
}
