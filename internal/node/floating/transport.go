package floating

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"

	"drover/internal/election"
	"drover/internal/heartbeat"
	"drover/internal/mesh"
)

// Inbox takes in news for a Loop, also before the loop exists. Its methods never
// block.
type Inbox struct {
	packets chan packet
	poked   chan struct{}
}

type packet struct {
	data   []byte
	source netip.Addr // invalid if it came by way of the gossip port
}

// NewInbox returns an empty inbox.
func NewInbox() *Inbox { return &Inbox{make(chan packet, 1024), make(chan struct{}, 1)} }

// Poke says that the members or the worker's health may have changed.
func (in *Inbox) Poke() {
	select {
	case in.poked <- struct{}{}:
	default:
	}
}

// Relayed takes a heartbeat that came to the gossip port.
func (in *Inbox) Relayed(data []byte) { in.put(data, netip.Addr{}) }

func (in *Inbox) put(data []byte, source netip.Addr) {
	select {
	case in.packets <- packet{slices.Clone(data), source}:
	default:
	}
}

// transport sends and receives heartbeats. Urgent ones also go to the peer's
// gossip port, so that a firewall that filters one port deposes nobody.
type transport struct {
	conn      *net.UDPConn
	port      uint16
	codec     *heartbeat.Codec
	mesh      *mesh.Mesh
	inbox     *Inbox
	peers     map[election.NodeID]*peer
	nextHello time.Time
	twin      time.Time // when a clone of this node was last heard
	alien     time.Time // likewise, a version that it cannot work with
}

// peer is how another node is reached, and how it has been heard.
type peer struct {
	name       string
	addr       netip.Addr
	gossiping  bool // the mesh hears it, and so knows its address best
	macs       [][6]byte
	alive      bool
	everHeard  bool
	aliveSince time.Time
	direct     time.Time // its last heartbeat on the heartbeat port
	observed   time.Time // when the mesh was last told of one
	hearsMe    time.Time // when it last said that it hears this node
}

func newTransport(opts Options, codec *heartbeat.Codec) (*transport, error) {
	port := opts.Config.Ports.Heartbeat()
	conn, err := net.ListenUDP("udp", &net.UDPAddr{Port: int(port)})
	if err != nil {
		return nil, fmt.Errorf("opening the heartbeat port (is another drover running? `port` moves drover's ports): %w", err)
	}
	// These only help: the class is the one that routing protocols use.
	const networkControl = 0xc0
	_ = ipv4.NewConn(conn).SetTOS(networkControl)
	_ = ipv6.NewConn(conn).SetTrafficClass(networkControl)
	_ = conn.SetReadBuffer(1 << 20)
	return &transport{conn: conn, port: port, codec: codec, mesh: opts.Mesh, inbox: opts.Inbox, peers: map[election.NodeID]*peer{}}, nil
}

func (t *transport) close() { t.conn.Close() }

func (t *transport) read() {
	buf := make([]byte, 1<<16)
	for {
		n, from, err := t.conn.ReadFromUDPAddrPort(buf)
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err == nil {
			t.inbox.put(buf[:n], from.Addr().Unmap())
		}
	}
}

func (t *transport) peer(id election.NodeID) *peer {
	if t.peers[id] == nil {
		t.peers[id] = &peer{}
	}
	return t.peers[id]
}

func (t *transport) send(sends []election.Send) {
	for _, s := range sends {
		if p := t.peers[s.To]; p != nil && p.addr.IsValid() {
			t.sendTo(p.addr, t.codec.Seal(s.To, s.Heartbeat), s.Urgent)
		}
	}
}

func (t *transport) sendTo(addr netip.Addr, data []byte, urgent bool) {
	sendNow(t.conn, data, netip.AddrPortFrom(addr, t.port))
	if urgent {
		t.mesh.Send(addr, data)
	}
}

// sendNow drops a packet rather than wait for room, which packets to dead hosts
// may be taking up. The election expects loss.
func sendNow(conn *net.UDPConn, data []byte, to netip.AddrPort) {
	_ = conn.SetWriteDeadline(time.Now().Add(5 * time.Millisecond))
	_, _ = conn.WriteToUDPAddrPort(data, to)
}

// greet says hello to the seeds where no live peer is known, and returns when it
// will next do so.
func (t *transport) greet(now, started time.Time) time.Time {
	if now.Before(t.nextHello) {
		return t.nextHello
	}
	t.nextHello = now.Add(min(max(now.Sub(started)/4, 20*time.Millisecond), 500*time.Millisecond))
	live := map[netip.Addr]bool{}
	for _, p := range t.peers {
		live[p.addr] = live[p.addr] || p.alive
	}
	for _, seed := range t.mesh.Seeds() {
		if !live[seed] {
			t.sendTo(seed, t.codec.Hello(), true)
		}
	}
	return t.nextHello
}

func (l *Loop) receive(now time.Time, in packet) {
	t := l.link
	m, err := t.codec.Open(in.data)
	switch {
	case errors.Is(err, heartbeat.ErrTwin):
		t.twin = now
	case errors.Is(err, heartbeat.ErrVersion):
		t.alien = now
	}
	if err != nil {
		return
	}
	p := t.peers[m.From.ID]
	if m.Reply != nil && in.source.IsValid() {
		t.sendTo(in.source, m.Reply, true)
	} else if m.Reply != nil && p != nil && p.addr.IsValid() {
		t.sendTo(p.addr, m.Reply, true)
	}
	if !m.Fresh {
		return
	}
	p = t.peer(m.From.ID)
	if in.source.IsValid() {
		p.direct = now
		if (!p.gossiping || !p.alive) && !l.cfg.IsFloating(in.source) {
			p.addr = in.source
		}
		if in.source == p.addr && now.Sub(p.observed) >= time.Second {
			p.observed = now
			t.mesh.Observe(mesh.ID(m.From.ID), m.From.Name, in.source)
		}
	}
	if p.name == "" {
		p.name = m.From.Name
	}
	if !slices.Equal(p.macs, m.From.MACs) {
		p.macs, l.stale = m.From.MACs, true
	}
	if m.Heartbeat != nil {
		l.engine.Receive(now, *m.Heartbeat)
	} else {
		l.engine.Meet(m.From.ID)
	}
}
