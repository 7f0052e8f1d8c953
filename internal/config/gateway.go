package config

import (
	"net/netip"
	"slices"
)

// maxGatewayFronts keeps the gateway's certificate within what TLS libraries accept.
const maxGatewayFronts = 256

// GatewayFronts lists the IPs at which balancers lead to the store's gateways.
// A listener on every address stands for the floating ones and those of the nodes.
func (c *Config) GatewayFronts(nodes []netip.Addr) []netip.Addr {
	var fronts []netip.Addr
	for _, b := range c.Balancers {
		if !b.hasBackendOn(c.Ports.Gateway()) {
			continue
		}
		for _, listen := range b.Listen {
			if ip := listen.Addr.Addr(); !ip.IsUnspecified() {
				fronts = append(fronts, ip)
				continue
			}
			for _, a := range c.Addresses {
				fronts = append(fronts, a.IPs...)
			}
			fronts = append(fronts, nodes...)
		}
	}
	fronts = slices.DeleteFunc(fronts, func(ip netip.Addr) bool { return !ip.IsValid() })
	slices.SortFunc(fronts, netip.Addr.Compare)
	fronts = slices.Compact(fronts)
	return fronts[:min(len(fronts), maxGatewayFronts)]
}

func (b Balancer) hasBackendOn(port uint16) bool {
	return slices.ContainsFunc(b.Pools(), func(pool Balancer) bool {
		return slices.ContainsFunc(pool.Backends, func(backend Backend) bool { return backend.Port == port })
	})
}
