package config

import (
	"net/netip"
	"time"
)

// Balancer spreads the connections of its listeners over its backends.
type Balancer struct {
	Name     string
	Listen   []Listen // one for each IP of a floating address
	Backends []Backend
	Balance  Balance
	Check    Check
	Timeouts Timeouts
	Policy   Policy

	Mode        Mode
	Path        Path
	TLS         *TLS
	AcceptProxy Subnets // clients from these must begin with a PROXY header
	Greeting    Greeting
	Routes      []Route  // the first that matches wins
	Handling    Handling // where no route matches
	HTTP        HTTP
	RouteOf     string  // see Pools
	Clients     Subnets // the only sources that are served; nil: all
}

// Mode is what a balancer understands of its traffic.
type Mode string

// The modes of a balancer.
const (
	ModeTCP  Mode = "tcp"
	ModeHTTP Mode = "http"
	ModeUDP  Mode = "udp"
)

// Protocol is a transport protocol.
type Protocol string

// The protocols of listeners.
const (
	TCP Protocol = "tcp"
	UDP Protocol = "udp"
)

// Endpoint identifies a listening socket. The IPv6 unspecified address stands
// for every address of both families (`:PORT`).
type Endpoint struct {
	Protocol Protocol       `json:"protocol"`
	Addr     netip.AddrPort `json:"address"`
}

// Listen is one place where a part of drover answers.
type Listen struct {
	Endpoint
	Floating string // the floating address that has this IP, if any
	// Shared leaves the port free for a server bound to the wildcard address.
	// It is only ever set together with Floating.
	Shared bool
}

// Balance is how a backend is chosen.
type Balance string

// The ways to choose a backend.
const (
	RoundRobin       Balance = "round-robin"
	LeastConnections Balance = "least-connections"
	Source           Balance = "source"
)

// BackendKind is where a backend entry gets its hosts from.
type BackendKind string

// The kinds of backend entry.
const (
	BackendStatic BackendKind = "static" // IP
	BackendName   BackendKind = "name"   // every address of Host
	BackendNodes  BackendKind = "nodes"  // every node that Nodes selects

	BackendSRV       BackendKind = "srv"        // every target of Host's SRV records
	BackendScan      BackendKind = "scan"       // the hosts in Scan that the check admits
	BackendSameHosts BackendKind = "same-hosts" // the hosts of the balancer SameHostsAs
	BackendService   BackendKind = "service"    // every ready replica of Service

	BackendKubernetes BackendKind = "kubernetes" // every Kubernetes node that NodeSelector picks
)

// Backend is one entry of a balancer's backends. It may stand for many hosts.
type Backend struct {
	Kind   BackendKind
	IP     netip.Addr
	Host   string
	Nodes  Selector
	Port   uint16
	Weight int  // 0 to 256; 0 takes no new connections
	Backup bool // used only while no other backend is up

	Scan           *Scan
	SameHostsAs    string
	Name           string // empty: HOST:PORT
	CheckPort      uint16 // 0: that of the check
	MaxConnections int    // 0: the balancer's limit for each backend
	// A service's backend has a Port only if the one with PortName is fixed.
	Service, PortName string
	NodeSelector      string // in Kubernetes' notation; empty: all
}

// Timeouts bound the phases of a balanced connection.
type Timeouts struct {
	Connect time.Duration // for each attempt at a backend
	Idle    time.Duration // 0: never cut
	// Header bounds all that comes before a client can be routed: a PROXY header,
	// a TLS handshake, and the head of a request.
	Header time.Duration
	// These are for mode http, and 0 means never.
	KeepAlive time.Duration // between requests
	Stall     time.Duration // of a client that owes a body, or takes no response
	Tunnel    time.Duration // replaces Idle after an upgrade
}
