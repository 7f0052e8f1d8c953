package serve

import (
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"drover/internal/socket"
)

// takeUDP returns a descriptor of its own for a socket, once that is prepared.
func takeUDP(file *os.File) (fd int, err error) {
	err = socket.Use(file, func(theirs int) (err error) {
		if err = prepareUDP(theirs); err == nil {
			fd, err = unix.FcntlInt(uintptr(theirs), unix.F_DUPFD_CLOEXEC, 0)
		}
		return err
	})
	return fd, err
}

// prepareUDP keeps a socket's replies whole and, if it is bound to every address,
// has the kernel tell which one each query was sent to.
func prepareUDP(fd int) error {
	// A forged ICMP message must not make replies fragment, which would help to
	// forge those.
	_ = unix.SetsockoptInt(fd, unix.SOL_IP, unix.IP_MTU_DISCOVER, unix.IP_PMTUDISC_OMIT)
	local, err := unix.Getsockname(fd)
	if v4, ok := local.(*unix.SockaddrInet4); ok && v4.Addr == [4]byte{} {
		return unix.SetsockoptInt(fd, unix.SOL_IP, unix.IP_PKTINFO, 1)
	}
	if v6, ok := local.(*unix.SockaddrInet6); ok && v6.Addr == [16]byte{} {
		return unix.SetsockoptInt(fd, unix.SOL_IPV6, unix.IPV6_RECVPKTINFO, 1) // it reports IPv4 addresses too
	}
	return err
}

// controlRoom fits the one control message that a socket is asked for.
const controlRoom = 40

// turnAround changes the control message that came with a query into the one that
// makes its reply leave from the address that was asked. It names no interface,
// as the way back may be another.
func (p *peer) turnAround() {
	if p.controlSize < unix.SizeofCmsghdr {
		return
	}
	header, data := (*unix.Cmsghdr)(unsafe.Pointer(&p.control)), unsafe.Pointer(&p.control[unix.CmsgLen(0)])
	if header.Level == unix.SOL_IP {
		info := (*unix.Inet4Pktinfo)(data)
		*info = unix.Inet4Pktinfo{Spec_dst: info.Addr}
	} else {
		(*unix.Inet6Pktinfo)(data).Ifindex = 0
	}
}
