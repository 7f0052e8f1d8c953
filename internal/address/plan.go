// Package address keeps floating addresses in the kernel: it adds, announces,
// repairs and hands them over, and watches their links for other users.
package address

import (
	"net/netip"
	"slices"
	"time"

	"drover/internal/config"
	"drover/internal/election"
	"drover/internal/netfilter"
)

// Mode is how much of an address this host has.
type Mode uint8

// The modes.
const (
	Released Mode = iota
	Held          // it answers ARP and NDP, and serves
	Offered       // it serves, but leaves ARP and NDP to its successor
	Draining      // as Offered, until its connections have ended
)

// Stage is one stretch of time in one mode.
type Stage struct {
	Mode Mode
	Term uint64
	// Fence names the lease under which an exclusive address is here.
	Fence uint64
}

// Want is the state in which one address should be.
type Want struct {
	config.Address
	Conduct
	PassTo []election.Via
}

// Conduct is what the election asks for an address.
type Conduct struct {
	Stage
	// Announcements starts a round of announcements whenever it changes.
	Announcements  uint64
	Hushed         bool // announce nothing
	Probe, Solicit bool // as in election.View
	Inquiry        election.Inquiry
	// Lost is true when another machine has the address, so that not even a
	// reset may be sent from it.
	Lost bool
	// Abort ends a drain now.
	Abort bool
	// Failed is true when the address's check has failed here. No connection may
	// then outlast its release.
	Failed bool
}

// Peer is another member of the cluster.
type Peer struct {
	Addr  netip.Addr
	MACs  [][6]byte
	Alive bool
}

// Plan is all that is wanted of the kernel.
type Plan struct {
	Serial       uint64 // rises with each
	Wants        []Want
	Shares       []netfilter.Share
	Peers        []Peer
	DrainTimeout time.Duration
	Large        bool // as in election.Engine
}

// Same reports whether two plans for one config ask the same.
func (p Plan) Same(other Plan) bool {
	sameWant := func(a, b Want) bool { return a.Conduct == b.Conduct && slices.Equal(a.PassTo, b.PassTo) }
	samePeer := func(a, b Peer) bool { return a.Addr == b.Addr && a.Alive == b.Alive && slices.Equal(a.MACs, b.MACs) }
	return p.Large == other.Large && slices.EqualFunc(p.Wants, other.Wants, sameWant) &&
		slices.Equal(p.Shares, other.Shares) && slices.EqualFunc(p.Peers, other.Peers, samePeer)
}

// State is what is known of one address on this host.
type State struct {
	// Problem is why this host cannot have the address. It is empty if it can.
	Problem   string
	Misrouted string // why its neighbours get no answers from this host, which has it
	Interface string
	Index     int
	Via       election.Via
	Adverts   Adverts

	Applied     Stage // what the kernel reflects
	Drained     bool  // Applied is a drain, and it is over
	Connections int   // while draining
	Survey      election.Survey
	Reach       election.Reach
	LostGateway netip.Addr // one that used to answer
	// Stranger is the MAC of a machine outside the cluster that answers for StrangerIP.
	Stranger   string
	StrangerIP netip.Addr
}

// Report is the state of all addresses.
type Report struct {
	States map[string]State // by name
	// Serial is that of the last plan beyond which the kernel is known to have no IP.
	Serial uint64
	// RulesError is why the packet filter's rules could not be loaded.
	RulesError error
}

// movedByOthers reports whether machines outside the cluster rightly answer for
// the address: VRRP routers, or a provider's gateway.
func (w Want) movedByOthers() bool { return w.VRRP != nil || len(w.Acquire) > 0 }
