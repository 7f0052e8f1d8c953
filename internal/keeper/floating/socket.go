package floating

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"drover/internal/rawpoll"
)

// socket is the heartbeat port, on all addresses. Its calls never block and
// bypass the Go scheduler; package rawpoll says why.
type socket struct {
	fd      int
	port    uint16
	only    bool             // the kernel has only IPv4
	sleeper *rawpoll.Sleeper // a packet wakes it
}

func openSocket(port uint16, sleeper *rawpoll.Sleeper) (*socket, error) {
	const kind = unix.SOCK_DGRAM | unix.SOCK_NONBLOCK | unix.SOCK_CLOEXEC
	s, own := &socket{port: port, sleeper: sleeper}, unix.Sockaddr(&unix.SockaddrInet6{Port: int(port)})
	var err error
	if s.fd, err = unix.Socket(unix.AF_INET6, kind, 0); errors.Is(err, unix.EAFNOSUPPORT) {
		s.only, own = true, &unix.SockaddrInet4{Port: int(port)}
		s.fd, err = unix.Socket(unix.AF_INET, kind, 0)
	}
	if err != nil {
		return nil, err
	}
	// These only help, and each family refuses some.
	const networkControl = 0xc0 // the class that routing protocols use
	_ = unix.SetsockoptInt(s.fd, unix.SOL_IPV6, unix.IPV6_V6ONLY, 0)
	_ = unix.SetsockoptInt(s.fd, unix.SOL_IPV6, unix.IPV6_TCLASS, networkControl)
	_ = unix.SetsockoptInt(s.fd, unix.SOL_IP, unix.IP_TOS, networkControl)
	// Packets to dead hosts wait for ARP in the send buffer, and must not fill it.
	const buffer = 4 << 20
	for plain, forced := range map[int]int{unix.SO_RCVBUF: unix.SO_RCVBUFFORCE, unix.SO_SNDBUF: unix.SO_SNDBUFFORCE} {
		if unix.SetsockoptInt(s.fd, unix.SOL_SOCKET, forced, buffer) != nil {
			_ = unix.SetsockoptInt(s.fd, unix.SOL_SOCKET, plain, buffer)
		}
	}
	if err := unix.Bind(s.fd, own); err != nil {
		s.close()
		return nil, err
	}
	return s, sleeper.Watch(s.fd)
}

func (s *socket) close() { unix.Close(s.fd) }

// sockaddr is a sockaddr_in6, or starts with a sockaddr_in.
type sockaddr [unix.SizeofSockaddrInet6]byte

const ipv4Offset, ipv6Offset = 4, 8

// send drops what cannot be sent now. The election expects loss.
func (s *socket) send(data []byte, to netip.Addr) {
	var sa sockaddr
	binary.BigEndian.PutUint16(sa[2:], s.port)
	ip := to.As16()
	if !s.only {
		binary.NativeEndian.PutUint16(sa[:], unix.AF_INET6)
		copy(sa[ipv6Offset:], ip[:])
	} else if to.Is4() {
		binary.NativeEndian.PutUint16(sa[:], unix.AF_INET)
		copy(sa[ipv4Offset:], to.AsSlice())
	}
	_, _, _ = unix.RawSyscall6(unix.SYS_SENDTO, uintptr(s.fd), uintptr(unsafe.Pointer(unsafe.SliceData(data))), uintptr(len(data)),
		0, uintptr(unsafe.Pointer(&sa)), uintptr(len(sa)))
}

// batch makes packets wake nobody, and has the kernel note when each arrives.
func (s *socket) batch() bool {
	return unix.SetsockoptInt(s.fd, unix.SOL_SOCKET, unix.SO_TIMESTAMPNS, 1) == nil && s.sleeper.Ignore(s.fd) == nil
}

// receive returns an invalid address if nothing waits. The time of arrival is by the wall
// clock, and zero before batch.
func (s *socket) receive(buf []byte) (data []byte, from netip.Addr, arrived time.Time) {
	var (
		sa      sockaddr
		control struct {
			unix.Cmsghdr
			unix.Timespec
		}
	)
	vector := unix.Iovec{Base: &buf[0]}
	vector.SetLen(len(buf))
	header := unix.Msghdr{Name: &sa[0], Namelen: uint32(len(sa)), Iov: &vector, Iovlen: 1, Control: (*byte)(unsafe.Pointer(&control))}
	header.SetControllen(int(unsafe.Sizeof(control)))
	n, _, errno := unix.RawSyscall(unix.SYS_RECVMSG, uintptr(s.fd), uintptr(unsafe.Pointer(&header)), 0)
	if errno != 0 {
		return nil, from, arrived
	}
	if control.Type == unix.SCM_TIMESTAMPNS {
		arrived = time.Unix(control.Unix())
	}
	if s.only {
		return buf[:n], netip.AddrFrom4([4]byte(sa[ipv4Offset:])), arrived
	}
	return buf[:n], netip.AddrFrom16([16]byte(sa[ipv6Offset:])).Unmap(), arrived
}
