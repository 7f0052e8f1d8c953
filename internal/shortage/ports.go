package shortage

import (
	"errors"
	"math/rand/v2"
	"net"
	"net/netip"
	"syscall"
	"time"
)

// A connection that this end closes first stays in TIME_WAIT for 60 s, and the kernel
// does not choose its port again for that peer. But a socket that binds the port by
// itself may take it over at once, with no privilege and no sysctl. Both sockets need
// SO_REUSEADDR, and the peer needs TCP timestamps, which keep old segments out of the
// new connection (RFC 7323, 5).
//
// While a port is bound in this way, the kernel gives it to no other program's connect.
// So ports are bound only when they run short, from one quarter of the range if that
// will do, and never from the last quarter.

const (
	narrowDraws = 16 // from the first quarter
	wideDraws   = 64 // from three quarters

	// crowdedFor is how long ports are bound before the kernel is asked again. Once
	// half of them are taken, its search takes longer than all else in a connect.
	crowdedFor = 10 * time.Second
	// One in so many of the kernel's choices is looked at, to notice that.
	sampleOneIn = 16
	// exhaustedFor is how long after a vain search no other is made for that peer.
	exhaustedFor = 25 * time.Millisecond
)

// Connector makes one try at a TCP connection.
type Connector interface {
	// ConnectFrom connects a new socket that has SO_REUSEADDR. With port 0, the kernel chooses.
	ConnectFrom(port uint16) error
	// Port is the source port, after ConnectFrom has succeeded.
	Port() uint16
}

// PortFinder finds source ports for TCP connections. The zero value is ready for
// use, by one goroutine.
type PortFinder struct {
	ports        Range
	crowdedUntil time.Duration

	exhausted      map[netip.AddrPort]bool
	exhaustedUntil time.Duration
}

// Connect tries ports until one is free. It returns the outcome of that try, or Ports.
// now is the time on any steady clock.
func (f *PortFinder) Connect(c Connector, to netip.AddrPort, now time.Duration) error {
	if now < f.exhaustedUntil && f.exhausted[to] {
		return Ports
	}
	crowded := now < f.crowdedUntil
	if !crowded {
		err := c.ConnectFrom(0)
		if err == nil && rand.N(sampleOneIn) == 0 && f.ports.secondChoice(c.Port()) {
			f.crowdedUntil = now + crowdedFor
		}
		if !taken(err) || !hasSource(to) {
			return err
		}
		f.crowdedUntil = now + crowdedFor
	}
	err := f.bindAndConnect(c, to)
	if crowded && taken(err) {
		err = c.ConnectFrom(0)
	}
	if !taken(err) || !hasSource(to) {
		return err
	}
	if now >= f.exhaustedUntil {
		f.exhausted, f.exhaustedUntil = map[netip.AddrPort]bool{}, now+exhaustedFor
	}
	f.exhausted[to] = true
	return Ports
}

func (f *PortFinder) bindAndConnect(c Connector, to netip.AddrPort) error {
	for i := range narrowDraws + wideDraws {
		remainders := []int{1, 0, 2}
		if i < narrowDraws {
			remainders = remainders[:1]
		}
		// From the peer's own port, a socket on loopback would connect to itself.
		if port, ok := f.ports.draw(remainders...); ok && port != to.Port() {
			if err := c.ConnectFrom(port); !taken(err) {
				return err
			}
		}
	}
	return syscall.EADDRNOTAVAIL
}

func taken(err error) bool {
	return err != nil && (errors.Is(err, syscall.EADDRNOTAVAIL) || errors.Is(err, syscall.EADDRINUSE))
}

// hasSource reports whether the node has an address to reach a peer from. A TCP connect
// fails alike for lack of that and for lack of a port. A UDP connect sends nothing.
func hasSource(to netip.AddrPort) bool {
	conn, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(to))
	if err == nil {
		conn.Close()
	}
	return !errors.Is(err, syscall.EADDRNOTAVAIL)
}
