package shortage

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"
	"strings"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"
)

// Dialer connects as a net.Dialer does, and makes the source ports last. If it fails for
// a shortage, Of says so. The zero value is ready for use.
type Dialer struct {
	Use Use
	// Prepare sets further options, before the connect. It may be nil.
	Prepare func(network string, fd int) error
}

// Dial connects by TCP or UDP.
func (d Dialer) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	var lookup Witness
	c := &connector{ctx: ctx, network: network, address: address}
	c.dialer.Control = d.control
	if _, err := netip.ParseAddrPort(address); err != nil {
		c.dialer.Resolver = &net.Resolver{PreferGo: true, Dial: lookup.Watch(Dialer{}.Dial)}
	}
	err := c.ConnectFrom(0)
	if _, unresolved := errors.AsType[*net.DNSError](err); unresolved {
		return nil, lookup.Explain(err)
	}
	if errors.Is(err, syscall.EAGAIN) { // UDP has no port left
		return nil, &net.OpError{Op: "dial", Net: network, Err: Ports}
	}
	if failed, ok := errors.AsType[*net.OpError](err); ok && taken(err) {
		if to, ok := failed.Addr.(*net.TCPAddr); ok {
			c.address = to.String()
			err = new(PortFinder).Connect(c, to.AddrPort(), 0)
		}
	}
	return c.conn, err
}

func (d Dialer) control(network, _ string, raw syscall.RawConn) (err error) {
	closed := raw.Control(func(fd uintptr) {
		if int(fd) >= d.Use.Ceiling() {
			err = Descriptors
		} else if strings.HasPrefix(network, "tcp") {
			err = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_REUSEADDR, 1)
		}
		if err == nil && d.Prepare != nil {
			err = d.Prepare(network, int(fd))
		}
	})
	return cmp.Or(closed, err)
}

// connector is the Connector of a Dialer.
type connector struct {
	ctx              context.Context
	dialer           net.Dialer
	network, address string
	conn             net.Conn
}

func (c *connector) ConnectFrom(port uint16) (err error) {
	if port != 0 {
		c.dialer.LocalAddr = &net.TCPAddr{Port: int(port)}
	}
	c.conn, err = c.dialer.DialContext(c.ctx, c.network, c.address)
	return err
}

func (c *connector) Port() uint16 { return c.conn.LocalAddr().(*net.TCPAddr).AddrPort().Port() }

// DialFunc is the type of net.Resolver.Dial.
type DialFunc = func(ctx context.Context, network, address string) (net.Conn, error)

// Witness remembers a shortage for a net.Resolver, which keeps only the text of an
// error. It serves one lookup.
type Witness struct{ lacked atomic.Value }

// Watch returns the function that the resolver should dial by.
func (w *Witness) Watch(dial DialFunc) DialFunc {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if kind := Of(err); kind != None {
			w.lacked.Store(kind)
		}
		return conn, err
	}
}

// Explain replaces the error of the lookup with the shortage that it met, if any.
func (w *Witness) Explain(err error) error {
	if kind, ok := w.lacked.Load().(Kind); ok && err != nil {
		return kind
	}
	return err
}

// NoPortTowards reports whether the kernel would now find no source port for any
// program's connect to a peer. It sends nothing: with Fast Open, a connect only takes a port.
func NoPortTowards(ctx context.Context, peer netip.AddrPort) bool {
	d := Dialer{Prepare: func(_ string, fd int) error {
		return errors.Join(
			unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_FASTOPEN_CONNECT, 1),
			unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_FASTOPEN_NO_COOKIE, 1))
	}}
	conn, err := (&net.Dialer{Control: d.control}).DialContext(ctx, "tcp", peer.String())
	if err == nil {
		conn.Close()
	}
	return taken(err) && hasSource(peer)
}
