// Package config turns a bundle of files into checked, finished types. Every
// default is filled in and every reference resolved, so no other package
// parses YAML or validates a setting.
package config

import (
	"net/netip"
	"slices"
	"time"
)

// Config is one checked drover.yaml. It is the same on every node and is never
// changed after parsing.
type Config struct {
	Cluster    string
	Nodes      Nodes
	SecretFile string         // absolute
	Network    []netip.Prefix // where nodes talk; empty: found out
	Ports      Ports
	Labels     LabelRules
	Witness    string // as written; Labels has its rule
	Election   Election
	Store      Store
	// DrainTimeout bounds how long connections stay with a former holder, or a node that is stopping.
	DrainTimeout time.Duration
	AdminSocket  AdminSocket
	Addresses    []Address   // in file order
	Balancers    []Balancer  // in file order
	DNS          *DNS        // nil: no name server
	Services     []Service   // in file order
	Jobs         []Job       // in file order
	Kubernetes   *Kubernetes // nil: none
	Web          Web
	// Named are the files that the config names, but for the secret.
	Named []File
	// EnvFiles are the paths of those among them that hold a variable's value.
	EnvFiles []string
	// Warnings are likely slips that do not refuse the file.
	Warnings Errors
	// Unsafe are those Warnings of a stored revision that would refuse a file, and
	// Unworkable those of them that name a setting which is not carried out.
	Unsafe, Unworkable Errors

	definitions map[string]Definition // by service
}

// Listens returns every listener of every part, in file order.
func (c *Config) Listens() []Listen {
	var listens []Listen
	for _, b := range c.Balancers {
		listens = append(listens, b.Listen...)
	}
	if c.DNS != nil {
		listens = append(listens, c.DNS.Listen...)
	}
	return listens
}

// Address returns the floating address with this name.
func (c *Config) Address(name string) (Address, bool) {
	for _, a := range c.Addresses {
		if a.Name == name {
			return a, true
		}
	}
	return Address{}, false
}

// IsFloating reports whether ip belongs to a floating address.
func (c *Config) IsFloating(ip netip.Addr) bool { return c.floating(ip) != "" }

// floating returns the name of the address that has ip, or "".
func (c *Config) floating(ip netip.Addr) string {
	ip = ip.Unmap().WithZone("")
	for _, a := range c.Addresses {
		if slices.ContainsFunc(a.IPs, func(own netip.Addr) bool { return own.WithZone("") == ip }) {
			return a.Name
		}
	}
	return ""
}

// Nodes names the founders: by a list, or by a count of nodes that find each
// other on the LAN.
type Nodes struct {
	Seeds []string // IP addresses and DNS names; empty when only a count is given
	Count int      // len(Seeds) for a list
}

// Election sets how fast a silent holder is replaced.
type Election struct {
	Heartbeat time.Duration // between heartbeats to a standby
	DownAfter time.Duration // silence after which a standby takes over
}

// Ports is the first port of drover's own block.
type Ports uint16

// DefaultPorts collides with nothing that a Kubernetes host usually runs.
const DefaultPorts Ports = 7640

// PortCount is the size of the block.
const PortCount = 5

// Heartbeat is the UDP port of the election.
func (p Ports) Heartbeat() uint16 { return uint16(p) }

// SelfCheck is the TCP source port, on loopback, that marks a connection as
// the keeper's self-check.
func (p Ports) SelfCheck() uint16 { return uint16(p) }

// Gossip is the TCP and UDP port of the membership protocol.
func (p Ports) Gossip() uint16 { return uint16(p) + 1 }

// Discovery is the UDP port on which nodes find each other on a LAN.
func (p Ports) Discovery() uint16 { return uint16(p) + 2 }

// Peer is the TCP port of the node-to-node API.
func (p Ports) Peer() uint16 { return uint16(p) + 2 }
