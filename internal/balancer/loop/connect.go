package loop

import (
	"net/netip"

	"golang.org/x/sys/unix"

	"drover/internal/shortage"
)

// connector is the shortage.Connector of a loop.
type connector struct {
	loop *Loop
	to   netip.AddrPort
	fd   int // after a try that has succeeded
}

// Connect starts a connection. After an event, the socket is Writable if it has
// connected, or has Failed. shortage.Of tells an error that is not the peer's fault.
func (l *Loop) Connect(to netip.AddrPort, handler Handler) (Socket, error) {
	l.connector = connector{loop: l, to: to}
	if err := l.ports.Connect(&l.connector, to, l.now); err != nil {
		if kind := shortage.Of(err); kind != shortage.None {
			l.ReportShortage(kind)
		}
		return Socket{}, err
	}
	socket, err := l.Adopt(l.connector.fd, handler)
	socket.writable = false
	return socket, err
}

func (c *connector) ConnectFrom(port uint16) error {
	family, anywhere := unix.AF_INET6, netip.IPv6Unspecified()
	if c.to.Addr().Is4() {
		family, anywhere = unix.AF_INET, netip.IPv4Unspecified()
	}
	fd, err := unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	if !c.loop.Affordable(fd) {
		unix.Close(fd)
		return shortage.Descriptors
	}
	enable(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY)
	enable(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR)
	var errno unix.Errno
	if port != 0 {
		errno = bind(fd, netip.AddrPortFrom(anywhere, port))
	}
	if errno == 0 {
		errno = connect(fd, c.to)
	}
	if errno != 0 && errno != unix.EINPROGRESS {
		unix.Close(fd)
		return errno
	}
	c.fd = fd
	return nil
}

func (c *connector) Port() uint16 { return localAddress(int32(c.fd)).Port() }
