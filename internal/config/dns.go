package config

import (
	"net/netip"
	"slices"

	"github.com/miekg/dns"
)

// DNS is the cluster's name server. Its names are absolute and in lower case.
type DNS struct {
	Listen   []Listen // each address twice: for TCP and for UDP
	Zones    []Zone   // in file order
	Forwards []Forward
	Allow    Clients   // who may use the forwards
	Hosts    []DNSHost // added to a finished Config, for the live zones
}

// Zone is a zone that the cluster answers for.
type Zone struct {
	Name string
	// Records are checked against each other, and in the order written. There may
	// be no SOA or NS among them.
	Records  []dns.RR
	TTL      uint32         // of records that drover makes
	Live     bool           // it also names the nodes and the services
	Reverse  bool           // its addresses get PTR records
	Transfer []netip.Prefix // who may copy it
	Allow    *Clients       // who may ask it; nil: everyone
}

// Forward passes the queries for a zone on to other servers.
type Forward struct {
	Zone      string
	Upstreams []netip.AddrPort // the preferred one first
}

// Clients is a set of source addresses.
type Clients struct {
	Self      bool // the node's own addresses
	Local     bool // Self, the cluster's nodes, and what is not public in Localnets
	Localnets bool // the subnets of the node's interfaces, public ones too
	Private   bool // RFC 1918, RFC 4193, loopback and link-local
	Subnets   []netip.Prefix
}

// Serves reports whether a socket at e is the name server's. d may be nil.
func (d *DNS) Serves(e Endpoint) bool {
	return d != nil && slices.ContainsFunc(d.Listen, func(l Listen) bool {
		return l.Protocol == e.Protocol && l.Addr.Port() == e.Addr.Port() && l.Covers(e.Addr.Addr())
	})
}
