package udp

import (
	"errors"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"

	"drover/internal/shortage"
	"drover/internal/socket"
)

const (
	// maxReserve is the most source ports that sessions leave to checks, name lookups
	// and other programs. In UDP, a port that is taken is taken towards all peers.
	maxReserve = 1024
	// evictAfter is how long a session must have been idle to give way in a shortage.
	evictAfter = time.Second
)

// open returns a socket towards a backend. In a shortage, an idle session makes room.
func (s *Server) open(to netip.AddrPort, owner *session) (int, error) {
	fd, err := s.connect(to)
	if shortage.Of(err) != shortage.None && s.evictIdlest(owner) {
		return s.connect(to)
	}
	return fd, err
}

func (s *Server) connect(to netip.AddrPort) (int, error) {
	if ports := s.ports.Size(); s.sockets >= ports-min(ports/4, maxReserve) {
		return -1, shortage.Ports
	}
	family, address := socket.Address(to.Addr(), to.Port())
	fd, err := unix.Socket(family, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	if !s.loop.Affordable(fd) {
		err = shortage.Descriptors
	} else if err = unix.Connect(fd, address); errors.Is(err, unix.EAGAIN) {
		err = shortage.Ports
	}
	if err != nil {
		unix.Close(fd)
		return -1, err
	}
	return fd, nil
}

// evictIdlest ends the session of any relay that has been idle the longest, unless
// that is in use or is the one to keep.
func (s *Server) evictIdlest(keep *session) bool {
	var idlest *session
	for _, l := range s.listeners {
		if first := l.relay.recent.Front(); first != nil {
			if other := first.Value.(*session); other != keep && (idlest == nil || other.lastActive < idlest.lastActive) {
				idlest = other
			}
		}
	}
	if idlest == nil || s.loop.Now()-idlest.lastActive < evictAfter {
		return false
	}
	idlest.close()
	return true
}
