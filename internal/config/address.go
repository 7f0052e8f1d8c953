package config

import (
	"net/netip"
	"slices"
	"time"
)

// Address is a set of floating IPs that move together.
type Address struct {
	Name string
	// IPs is sorted, so IPv4 comes first, and never empty. An IPv6 link-local IP has its
	// interface as a zone if the config gives one, or has the IP on another link too.
	IPs []netip.Addr
	// Lengths has the prefix lengths that were given, for a node with no address in the subnet.
	Lengths   map[netip.Addr]int
	Interface string // empty: the one whose subnet holds the IPs
	// Interfaces has those IPs that are each given an interface of their own.
	Interfaces map[netip.Addr]string
	Track      []string // further interfaces without whose carrier a node cannot hold it
	Where      Selector
	Prefer     []string // node names, best first
	Check      *Check   // may this node hold it? nil: yes
	// Graceful says that Check fails for planned work, as when Kubernetes ends a
	// node's last pod. The address then leaves with a drain.
	Graceful bool
	// Release gives the address up when no node is fit (when_all_fail: release).
	Release bool
	// Exclusive keeps it from ever being on two machines, and from any without a majority.
	Exclusive bool
	Acquire   []string // a command, tried again until it succeeds
	Notify    []string // a command, run on each change of role
	// OnMaster and its like run before Notify on a change to that one role.
	OnMaster, OnBackup, OnFault, OnStop []string
	VRRP                                *VRRP
}

// Advertised returns the IPs that VRRP adverts list.
func (a Address) Advertised() (ips []netip.Addr) {
	for _, ip := range a.IPs {
		if a.VRRP == nil || !slices.Contains(a.VRRP.Exclude, ip) {
			ips = append(ips, ip.WithZone(""))
		}
	}
	return slices.Compact(ips)
}

// SharesIP reports whether two addresses have an IP in common, which makes one
// the other's successor in a new config.
func (a Address) SharesIP(other Address) bool {
	return slices.ContainsFunc(a.IPs, func(ip netip.Addr) bool { return slices.Contains(other.IPs, ip) })
}

// VRRP makes the cluster one VRRP router among others, such as keepalived.
type VRRP struct {
	ID        uint8
	Version   uint8 // 2 or 3
	Priority  uint8 // 1 to 254
	Interval  time.Duration
	Multicast bool
	Peers     []netip.Addr // unicast receivers; may include this node
	Password  string       // version 2 only; at most 8 bytes
	Preempt   bool
	Interface string       // where adverts travel; empty: that of the address's lowest IP
	Exclude   []netip.Addr // IPs of the address that adverts do not list
	// PlainChecksum sends version 3 over IPv4 without a pseudo-header, as
	// RFC 9568 says, instead of with one, as keepalived expects.
	PlainChecksum bool
}
