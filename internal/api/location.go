package api

import "net/netip"

// Location is where one replica of a service is, or is planned to be. The
// cluster's locations feed the balancers and DNS of every node.
type Location struct {
	Service string            `json:"service"`
	Index   int               `json:"index"`
	Node    string            `json:"node"`
	Addr    netip.Addr        `json:"addr"`            // the node's
	Ports   map[string]uint16 `json:"ports,omitempty"` // by name; empty until it has started
	// Ready is false for a replica that is planned, failing or leaving. It gets
	// no new connection, and keeps those it has and its own DNS name.
	Ready bool `json:"ready"`
	// Unheard marks a replica that was ready when its node was last heard. It may
	// have outlived its keeper.
	Unheard bool `json:"unheard,omitempty"`
	// Canary marks a replica of a version on trial. It is the percentage, from 1 to 99,
	// of the service's traffic that those replicas take together.
	Canary int `json:"canary,omitempty"`
}
