package floating

import (
	"errors"
	"net/netip"
	"slices"
	"time"

	"drover/internal/election"
	"drover/internal/heartbeat"
	"drover/internal/lease/majority"
	"drover/internal/mesh"
)

// transport sends and receives heartbeats. Urgent ones also go to the peer's
// gossip port, so that a firewall that filters one port deposes nobody.
type transport struct {
	port
	number    uint16 // of the port
	buf       []byte
	codec     *heartbeat.Codec
	mesh      Mesh
	peers     map[election.NodeID]*peer
	nextHello time.Time
	batches   bool      // a packet on this port wakes nobody
	emptied   time.Time // when nothing last waited there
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

func newTransport(opts Options, p port) *transport {
	self := opts.Mesh.Self()
	codec := heartbeat.NewCodec(opts.Keys[0], heartbeat.Identity{ID: election.NodeID(self.ID), Name: self.Name})
	codec.SetKeys(opts.Keys...)
	return &transport{
		port: p, number: opts.Config.Ports.Heartbeat(), buf: make([]byte, 1<<16),
		codec: codec, mesh: opts.Mesh, peers: map[election.NodeID]*peer{},
	}
}

func (t *transport) peer(id election.NodeID) *peer {
	if t.peers[id] == nil {
		t.peers[id] = &peer{}
	}
	return t.peers[id]
}

func (t *transport) sendAll(sends []election.Send) {
	for _, s := range sends {
		if p := t.peers[s.To]; p != nil && p.addr.IsValid() {
			t.sendTo(p.addr, t.codec.Seal(s.To, s.Heartbeat), s.Urgent)
		}
	}
}

// sendLeases takes both paths, as a lease cannot wait to find out that one is blocked or slow.
func (t *transport) sendLeases(sends []majority.Send) {
	for _, s := range sends {
		if p := t.peers[s.To]; p != nil && p.addr.IsValid() {
			t.sendTo(p.addr, t.codec.SealLease(s.To, s.Message), true)
		}
	}
}

func (t *transport) sendTo(addr netip.Addr, data []byte, urgent bool) {
	t.send(data, addr)
	if urgent {
		t.mesh.Send(addr, data)
	}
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

// pace returns how long the loop may sleep. In a large cluster, to be woken by each
// heartbeat would cost more than all else. So they wait for the next beat or deadline,
// with the time of their arrival. An urgent one comes to the gossip port too, and that wakes.
func (l *Loop) pace(wake time.Time) time.Duration {
	l.link.batches = l.link.batches || l.engine.Large() && l.link.batch()
	if l.link.batches {
		return min(time.Until(wake), l.cfg.Election.Heartbeat)
	}
	return time.Until(wake)
}

// receiveAll reads what has arrived, but not so much that a flood could keep the
// loop from sending.
func (l *Loop) receiveAll() {
	const most = 1024
	for range most {
		data, source, arrived := l.link.receive(l.link.buf)
		now := time.Now()
		if !source.IsValid() {
			l.link.emptied = now
			break
		}
		if !arrived.IsZero() { // the wall clock may have been set meanwhile
			now = now.Add(-max(min(now.Sub(arrived), now.Sub(l.link.emptied)), 0))
		}
		l.receive(now, data, source)
	}
	for range len(l.opts.Inbox.relayed) {
		l.receive(time.Now(), <-l.opts.Inbox.relayed, netip.Addr{})
	}
}

// receive takes one packet. Its source is not known if it came to the gossip port.
func (l *Loop) receive(now time.Time, data []byte, source netip.Addr) {
	t := l.link
	m, err := t.codec.Open(data)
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
	if m.Reply != nil && source.IsValid() {
		t.sendTo(source, m.Reply, true)
	} else if m.Reply != nil && p != nil && p.addr.IsValid() {
		t.sendTo(p.addr, m.Reply, true)
	}
	if !m.Fresh {
		return
	}
	p = t.peer(m.From.ID)
	if source.IsValid() {
		p.direct = now
		if (!p.gossiping || !p.alive) && !l.cfg.IsFloating(source) {
			p.addr = source
		}
		if source == p.addr && now.Sub(p.observed) >= time.Second {
			p.observed = now
			t.mesh.Observe(mesh.ID(m.From.ID), m.From.Name, source)
		}
	}
	if p.name == "" {
		p.name = m.From.Name
	}
	if !slices.Equal(p.macs, m.From.MACs) {
		p.macs, l.stale = m.From.MACs, true
	}
	switch {
	case m.Heartbeat != nil:
		l.followKeys(m.Heartbeat.Claims)
		l.engine.Receive(now, *m.Heartbeat)
	case m.Lease != nil:
		l.receiveLease(m.From.ID, *m.Lease)
	default:
		l.engine.Meet(m.From.ID)
	}
}
