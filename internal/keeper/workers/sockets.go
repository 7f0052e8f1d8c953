package workers

import (
	"errors"
	"fmt"
	"net/netip"

	"golang.org/x/sys/unix"

	"drover/internal/config"
	"drover/internal/socket"
)

// Socket is a listening socket that the keeper owns and its workers use. While
// no worker runs, new connections wait in it.
type Socket struct {
	Listen config.Listen `json:"listen"`
	FD     int           `json:"fd"`
	// Private is where the socket really is, if the packet filter must bring it
	// the connections to Listen.
	Private netip.AddrPort `json:"private,omitzero"`
	// Occupied is set if it is private only because the port was taken.
	Occupied bool `json:"occupied,omitempty"`
}

// openSocket binds a listener, also to an address that this host does not have
// yet. A floating address's TCP port is shared if that is asked for, or if
// another server has it.
func openSocket(l config.Listen) (Socket, error) {
	s := Socket{Listen: l}
	var err error
	if !l.Shared {
		s.FD, _, err = bind(l.Endpoint, false)
		if s.Occupied = errors.Is(err, unix.EADDRINUSE); !s.Occupied || l.Floating == "" || l.Protocol != config.TCP {
			return s, explainBind(l, err)
		}
	}
	s.FD, s.Private, err = bind(config.Endpoint{Protocol: l.Protocol, Addr: netip.AddrPortFrom(loopback(l.Addr.Addr()), 0)}, true)
	return s, explainBind(l, err)
}

// The buffers of a UDP listener hold a burst, or what comes while no worker runs.
const dnsBuffer, balancerBuffer = 1 << 20, 4 << 20

// tuneUDP sets the options that take CAP_NET_ADMIN. A socket works without them.
func tuneUDP(fd int, forDNS bool) {
	enlarge := func(forced, plain, size int) {
		if unix.SetsockoptInt(fd, unix.SOL_SOCKET, forced, size) != nil {
			_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, plain, size)
		}
	}
	if forDNS {
		enlarge(unix.SO_RCVBUFFORCE, unix.SO_RCVBUF, dnsBuffer)
		enlarge(unix.SO_SNDBUFFORCE, unix.SO_SNDBUF, dnsBuffer)
	} else {
		enlarge(unix.SO_RCVBUFFORCE, unix.SO_RCVBUF, balancerBuffer)
	}
	// With this, an answer can still leave after its address has moved on.
	_ = unix.SetsockoptInt(fd, unix.SOL_IP, unix.IP_TRANSPARENT, 1)
}

func explainBind(l config.Listen, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, unix.EADDRINUSE):
		return fmt.Errorf("cannot listen on %s: another program uses that port", l.Describe())
	case errors.Is(err, unix.EACCES):
		return fmt.Errorf("cannot listen on %s: drover needs root or CAP_NET_BIND_SERVICE", l.Describe())
	}
	return fmt.Errorf("cannot listen on %s: %w", l.Describe(), err)
}

func loopback(like netip.Addr) netip.Addr {
	if like.Is4() {
		return netip.AddrFrom4([4]byte{127, 0, 0, 1})
	}
	return netip.IPv6Loopback()
}

// bind returns a non-blocking socket and the address that it got. It turns on
// the given options of the level SOL_SOCKET.
func bind(e config.Endpoint, transparent bool, options ...int) (int, netip.AddrPort, error) {
	ip, port := e.Addr.Addr(), int(e.Addr.Port())
	family, sockaddr := socket.Address(ip, e.Addr.Port())
	kind := unix.SOCK_STREAM
	if e.Protocol == config.UDP {
		kind = unix.SOCK_DGRAM
	}
	fd, err := unix.Socket(family, kind|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if errors.Is(err, unix.EAFNOSUPPORT) && ip == netip.IPv6Unspecified() {
		e.Addr = netip.AddrPortFrom(netip.IPv4Unspecified(), e.Addr.Port())
		return bind(e, transparent, options...)
	} else if err != nil {
		return -1, e.Addr, err
	}
	set := func(level, option, value int) {
		if err == nil {
			err = unix.SetsockoptInt(fd, level, option, value)
		}
	}
	set(unix.SOL_IP, unix.IP_FREEBIND, 1) // it holds for IPv6 too
	if kind == unix.SOCK_STREAM {
		set(unix.SOL_SOCKET, unix.SO_REUSEADDR, 1)
	}
	for _, option := range options {
		set(unix.SOL_SOCKET, option, 1)
	}
	if family == unix.AF_INET6 {
		set(unix.SOL_IPV6, unix.IPV6_V6ONLY, 0)
	}
	if transparent {
		set(unix.SOL_IP, unix.IP_TRANSPARENT, 1) // likewise
	}
	if err == nil {
		err = unix.Bind(fd, sockaddr)
	}
	if err == nil && kind == unix.SOCK_STREAM {
		err = unix.Listen(fd, 1<<16-1) // the kernel lowers it to somaxconn
	}
	if err == nil {
		sockaddr, err = unix.Getsockname(fd)
	}
	if err != nil {
		unix.Close(fd)
		return -1, e.Addr, err
	}
	switch bound := sockaddr.(type) {
	case *unix.SockaddrInet4:
		port = bound.Port
	case *unix.SockaddrInet6:
		port = bound.Port
	}
	return fd, netip.AddrPortFrom(ip, uint16(port)), nil
}
