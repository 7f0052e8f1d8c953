package health

import "net/netip"

// SelfCheck is how a data path knows the keeper's self-check, and what it
// answers. The zero value matches nothing.
type SelfCheck struct {
	Port  uint16 // the source port, on loopback
	Token []byte
}

// Matches reports whether a connection from peer is the self-check.
func (c SelfCheck) Matches(peer netip.AddrPort) bool {
	return c.Port != 0 && peer.Port() == c.Port && peer.Addr().Unmap().IsLoopback()
}
