package config

import (
	"fmt"
	"net/netip"
)

// Covers reports whether a socket bound to the endpoint takes in what is sent to
// ip.
func (e Endpoint) Covers(ip netip.Addr) bool {
	own := e.Addr.Addr()
	return own == ip || own == netip.IPv6Unspecified() || own == netip.IPv4Unspecified() && ip.Is4()
}

// Describe writes the endpoint's address as a config does.
func (e Endpoint) Describe() string {
	if e.Addr.Addr() == netip.IPv6Unspecified() {
		return fmt.Sprintf(":%d", e.Addr.Port())
	}
	return e.Addr.String()
}
