package mesh

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"github.com/hashicorp/memberlist"

	"drover/internal/notice"
	"drover/internal/wakeup"
)

const (
	gossipTick = time.Second
	// Attempts to join an address begin minJoinPause apart, and never stop:
	// memberlist by itself does not find its way back after a long partition.
	minJoinPause = 500 * time.Millisecond
	maxJoinPause = 5 * time.Second
)

// session is one memberlist. That cannot change its address or port, so each
// change starts a new session.
type session struct {
	mesh      *Mesh
	own       netip.AddrPort
	list      *memberlist.Memberlist
	transport *transport
	profile   atomic.Pointer[profile]
	ended     bool // guarded by mesh.mu; memberlist's timers outlive it

	// Only keepGossiping uses these.
	joins map[netip.Addr]*attempt
	asks  map[place]*attempt
}

// attempt paces something that is tried again and again.
type attempt struct {
	running atomic.Bool
	next    time.Time
	pause   time.Duration
}

// keepGossiping keeps a session running at this node's address, and is the
// clock that lets evidence expire.
func (m *Mesh) keepGossiping(ctx context.Context) {
	var s *session
	for going := true; going; going = wakeup.Wait(ctx, m.wakeGossip, gossipTick) {
		m.mu.Lock()
		m.refresh(time.Now())
		self, own := m.roster.self.profile, netip.AddrPortFrom(m.roster.self.Addr, m.config.Ports.Gossip())
		unjoined, doubtful := m.roster.unjoined(m.view.seeds), m.roster.doubtful()
		m.mu.Unlock()

		if s != nil && s.own != own {
			s.end()
			s = nil
			wakeup.Raise(m.wakeGossip) // with no node joined any more
			continue
		}
		if s == nil && own.IsValid() {
			var err error
			if s, err = m.startSession(own, self); err != nil {
				err = fmt.Errorf("cannot gossip: %w", err)
			}
			m.setTrouble(notice.GossipPort, err)
		}
		if s != nil {
			s.publish(self)
			pace(s.joins, unjoined, maxJoinPause, s.join)
			pace(s.asks, doubtful, minJoinPause, s.ask)
		}
	}
	if s != nil {
		s.end()
	}
}

func (m *Mesh) startSession(own netip.AddrPort, self profile) (*session, error) {
	t, err := openTransport(m.opts.Keys, own, m.opts.Packet, m.refused)
	if err != nil {
		return nil, err
	}
	s := &session{mesh: m, own: own, transport: t, joins: map[netip.Addr]*attempt{}, asks: map[place]*attempt{}}
	s.profile.Store(&self)

	c := memberlist.DefaultLANConfig()
	c.Name = place{m.opts.ID, own.Addr()}.String()
	c.Transport, c.BindPort = t, int(own.Port())
	c.Delegate, c.Events = s, s
	c.Logger = slog.NewLogLogger(m.log.Handler(), slog.LevelDebug)
	c.GossipInterval = 500 * time.Millisecond // it ticks on an idle node too; failover does not wait for it
	c.TCPTimeout = streamTimeout
	c.EnableCompression = false   // it costs more than these few bytes do
	c.UDPBufferSize = 1180        // sealed, this fits IPv6's smallest MTU
	c.SuspicionMaxTimeoutMult = 2 // with few nodes left to confirm a death, 8 s and not 24 s
	c.AwarenessMaxMultiplier = 3  // a last survivor should not take a minute to notice
	if s.list, err = memberlist.Create(c); err != nil {
		return nil, errors.Join(err, t.Shutdown())
	}
	// memberlist listens before it declares itself alive. A peer's word of this
	// node's last life can come between the two, and leaves it dead in its own list.
	if !slices.ContainsFunc(s.list.Members(), func(n *memberlist.Node) bool { return n.Name == c.Name }) {
		_ = s.list.UpdateNode(time.Nanosecond) // as in publish
	}
	m.socket.Store(t.socket)
	return s, nil
}

func (s *session) end() {
	s.mesh.socket.Store(nil)
	s.mesh.update(func() {
		s.ended = true
		s.mesh.roster.gossipEnded(time.Now())
	})
	_ = s.list.Shutdown() // it only ever returns nil
}

func (s *session) publish(self profile) {
	if !s.profile.Swap(&self).equal(self) {
		_ = s.list.UpdateNode(time.Nanosecond) // the news is queued; do not wait for it to spread
	}
}

// pace starts try for each target that is due and not being tried. The pause
// doubles up to maxPause while a target stays on the list.
func pace[T comparable](attempts map[T]*attempt, targets []T, maxPause time.Duration, try func(T)) {
	maps.DeleteFunc(attempts, func(t T, _ *attempt) bool { return !slices.Contains(targets, t) })
	now := time.Now()
	for _, target := range targets {
		if attempts[target] == nil {
			attempts[target] = &attempt{pause: minJoinPause}
		}
		if a := attempts[target]; !now.Before(a.next) && a.running.CompareAndSwap(false, true) {
			a.next, a.pause = now.Add(a.pause), min(2*a.pause, maxPause)
			go func() {
				defer a.running.Store(false)
				try(target)
			}()
		}
	}
}

func (s *session) join(addr netip.Addr) {
	s.transport.socket.send(addr, kindKnock, nil)
	_, _ = s.list.Join([]string{netip.AddrPortFrom(addr, s.own.Port()).String()}) // memberlist logs why
}

// ask has a node prove that it is at a place. Only a memberlist of that very
// name answers.
func (s *session) ask(at place) {
	asked := time.Now()
	if _, err := s.list.Ping(at.String(), net.UDPAddrFromAddrPort(netip.AddrPortFrom(at.addr, s.own.Port()))); err == nil {
		s.mesh.update(func() { s.mesh.roster.answered(at, asked) })
	}
}

// report passes on memberlist's news about another node. memberlist holds its
// lock meanwhile, so nothing may call it with mesh.mu held.
func (s *session) report(node *memberlist.Node, change func(at place)) {
	at, err := parsePlace(node.Name)
	if err != nil || at == (place{s.mesh.opts.ID, s.own.Addr()}) {
		return
	}
	s.mesh.update(func() {
		if !s.ended {
			change(at)
		}
	})
	wakeup.Raise(s.mesh.wakeGossip)
}

func (s *session) NotifyJoin(node *memberlist.Node) {
	var p *profile
	if decoded, err := decodeProfile(node.Meta); err == nil {
		p = &decoded
	}
	s.report(node, func(at place) { s.mesh.roster.joined(at, p, time.Now()) })
}

func (s *session) NotifyUpdate(node *memberlist.Node) { s.NotifyJoin(node) }

func (s *session) NotifyLeave(node *memberlist.Node) {
	s.report(node, func(at place) { s.mesh.roster.left(at, time.Now()) })
}

func (s *session) NodeMeta(int) []byte { return s.profile.Load().encode() }

// The rest of memberlist.Delegate carries nothing.

func (*session) NotifyMsg([]byte)                {}
func (*session) GetBroadcasts(int, int) [][]byte { return nil }
func (*session) LocalState(bool) []byte          { return nil }
func (*session) MergeRemoteState([]byte, bool)   {}
