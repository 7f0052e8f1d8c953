package kernel

import (
	"encoding/binary"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"

	"drover/internal/config"
)

// The structures of bpf/maps.h, which explains them.

// layoutVersion rises when a map changes its meaning, so that a new worker does not
// go on with the maps of an old one.
const layoutVersion = 1

const maxSlots = 1024

type (
	ip   [16]byte
	port [2]byte // in network order
)

func (a ip) addr() netip.Addr { return netip.AddrFrom16(a).Unmap() }

func portOf(n uint16) (p port) {
	binary.BigEndian.PutUint16(p[:], n)
	return p
}

func (p port) number() uint16 { return binary.BigEndian.Uint16(p[:]) }

type tuple struct {
	Peer, Front         ip
	PeerPort, FrontPort port
	Protocol            uint8
	_                   [3]byte
}

func (t tuple) listener() endpoint {
	return endpoint{IP: t.Front, Port: t.FrontPort, Protocol: t.Protocol}
}

func (t tuple) peer() endpoint { return endpoint{IP: t.Peer, Port: t.PeerPort, Protocol: t.Protocol} }

type endpoint struct {
	IP       ip
	Port     port
	Protocol uint8
	_        byte
}

func endpointOf(addr netip.AddrPort, protocol config.Protocol) endpoint {
	e := endpoint{IP: addr.Addr().As16(), Port: portOf(addr.Port()), Protocol: unix.IPPROTO_TCP}
	if protocol == config.UDP {
		e.Protocol = unix.IPPROTO_UDP
	}
	return e
}

func (e endpoint) addrPort() netip.AddrPort { return netip.AddrPortFrom(e.IP.addr(), e.Port.number()) }

type front struct {
	Until            time.Duration
	Link             uint32
	FirstPort, Ports uint16
	MTU              uint32
	Floating         bool
	_                [3]byte
}

// The sides of a flow.
const (
	clientSide = iota
	backendSide
)

type side struct {
	Bytes      uint64
	Acked      uint32
	Heard, FIN bool
	Segments   uint16 // wraps around
}

// mapping is the part of a flow that is the same on every node.
type mapping struct {
	Backend                 ip
	BackendPort, SourcePort port
	ID                      uint32
}

// backward is the tuple of the backend's packets, given that of the client's.
func (m mapping) backward(t tuple) tuple {
	return tuple{Peer: m.Backend, Front: t.Front, PeerPort: m.BackendPort, FrontPort: m.SourcePort, Protocol: t.Protocol}
}

type flow struct {
	Mapping          mapping
	Seen             time.Duration
	Sides            [2]side
	Link             uint32
	Answered, Closed bool
	_                [2]byte
}

type reply struct {
	Client                ip
	ClientPort, FrontPort port
	ID                    uint32
}

// forward is the tuple of the client's packets, given that of the backend's.
func (r reply) forward(back tuple) tuple {
	return tuple{Peer: r.Client, Front: back.Front, PeerPort: r.ClientPort, FrontPort: r.FrontPort, Protocol: back.Protocol}
}

type slot struct {
	IP     ip
	Port   port
	Weight uint16
}

type service struct {
	Idle     time.Duration
	Turn     uint32
	Count    uint16
	BySource bool
	_        byte
	Slots    [maxSlots]slot
}

type eventKind uint32

const (
	opened eventKind = iota + 1
	established
	closed
	refused
	overdue
	oversize
)

type event struct {
	Tuple        tuple
	Flow         flow
	Kind         eventKind
	From, Length uint16
}

// clock is the time as the programs see it.
func clock() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC_COARSE, &now) // every Linux has this clock
	return time.Duration(now.Nano())
}
