// Package netfilter is the one owner of drover's nftables tables.
//
// Every rule acts only while its floating address is local, so the rules of a
// frozen keeper lose their effect when the address expires.
package netfilter

import (
	"net/netip"
	"slices"
)

// Ruleset is all that drover wants of the packet filter.
type Ruleset struct {
	Shares     []Share
	Handovers  []Handover
	Exemptions []Exemption
}

// Share delivers a floating address's TCP port to a transparent listener on
// loopback, which leaves the port itself free for another server. Packets are
// not rewritten, so the host's firewall sees the port that the client asked for.
type Share struct {
	Floating netip.AddrPort
	Private  netip.AddrPort
}

// Handover describes a floating IP that has connections on several nodes.
type Handover struct {
	IP   netip.Addr
	Link int     // the interface's index
	MAC  [6]byte // the interface's; zero unless it is Ethernet
	MTU  int
	Own  netip.Addr // this node's address there, in IP's family, if it has one
	// Mute keeps this node from claiming IP by ARP.
	Mute bool
	// Former holders get a copy of each segment that may be theirs.
	Former []Peer
	// Holder, unless zero, gets the connections that this host itself makes.
	Holder Peer
}

// Peer is another node on a Handover's link. Either of its addresses will do.
type Peer struct {
	Addr netip.Addr
	MAC  [6]byte
}

func (r Ruleset) equal(other Ruleset) bool {
	return slices.Equal(r.Shares, other.Shares) && slices.Equal(r.Exemptions, other.Exemptions) &&
		slices.EqualFunc(r.Handovers, other.Handovers, Handover.equal)
}

func (h Handover) equal(other Handover) bool {
	return h.IP == other.IP && h.Link == other.Link && h.MAC == other.MAC && h.MTU == other.MTU && h.Own == other.Own &&
		h.Mute == other.Mute && h.Holder == other.Holder && slices.Equal(h.Former, other.Former)
}
