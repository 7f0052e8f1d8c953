package mesh

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"

	"drover/internal/disk"
	"drover/internal/notice"
	"drover/internal/wakeup"
)

const (
	beaconFormat = 1
	// A node that misses some of the cluster calls more often than one that
	// only wants to be found.
	searchEvery = 2 * time.Second
	beaconEvery = 10 * time.Second
	// maxBeacons bounds the senders that are remembered as clues.
	maxBeacons = 64
	// nearbyCalls allows for datagrams that are lost.
	nearbyCalls = 6
)

// beacon says where a node is. The addresses are inside the seal, so a replay
// from elsewhere can only point at a place where a node has been.
type beacon struct {
	Format int        `json:"format"`
	ID     ID         `json:"id"`
	Addr   netip.Addr `json:"address"` // the node's own
	Via    netip.Addr `json:"via"`     // its address on this LAN
	Search bool       `json:"search,omitempty"`
}

func (b beacon) encode() []byte {
	b.Format = beaconFormat
	data, _ := json.Marshal(b) // none of its fields can fail
	return data
}

func decodeBeacon(data []byte) (b beacon, err error) {
	if err := disk.Decode(data, beaconFormat, &b); err != nil {
		return beacon{}, err
	}
	if b.ID == 0 || !b.Addr.IsValid() || !b.Via.IsValid() {
		return beacon{}, errors.New("a beacon lacks an ID or an address")
	}
	return b, nil
}

// keepDiscovering calls and listens on the LANs while `nodes` is a count.
// Broadcasts that name their interface need neither a route nor IGMP.
func (m *Mesh) keepDiscovering(ctx context.Context) {
	var s *udpSocket
	var serving sync.WaitGroup
	closeSocket := func() {
		if s != nil {
			_ = s.conn.Close()
			serving.Wait()
			s = nil
		}
	}
	defer closeSocket()

	for pause := time.Duration(0); wakeup.Wait(ctx, m.wakeDiscovery, pause); {
		m.mu.Lock()
		wanted, port, self := len(m.config.Nodes.Seeds) == 0, m.config.Ports.Discovery(), m.view.self
		search, lans := m.searching(), m.lans()
		m.mu.Unlock()

		if s != nil && (!wanted || s.port != port) {
			closeSocket()
		}
		var err error
		if s == nil && wanted {
			if s, err = listenUDP(m.opts.Keys, port, netip.Addr{}); err == nil {
				opened := s
				serving.Go(func() { m.serveBeacons(opened) })
			} else {
				err = fmt.Errorf("cannot look for nodes on the LAN: %w", err)
			}
		}
		m.setTrouble(notice.DiscoveryPort, err)

		if s != nil && self.Addr.IsValid() {
			callLANs(s, self, lans, search)
		}
		pause = beaconEvery
		if wanted && search {
			pause = searchEvery
		}
	}
}

func callLANs(s *udpSocket, self Member, lans []local, search bool) {
	for _, l := range lans {
		b := beacon{ID: self.ID, Addr: self.Addr, Via: l.addr(), Search: search}
		s.sendVia(l.ifindex, l.addr(), everyone(l.addr()), kindBeacon, b.encode())
	}
}

// Nearby calls on the LANs, and lists the nodes that answer in time. It is for
// before Run, which reports a port that cannot be opened.
func (m *Mesh) Nearby(within time.Duration) (found []netip.Addr) {
	m.mu.Lock()
	port, self, lans := m.config.Ports.Discovery(), m.view.self, m.lans()
	m.mu.Unlock()
	if !self.Addr.IsValid() {
		return nil
	}
	s, err := listenUDP(m.opts.Keys, port, netip.Addr{})
	if err != nil {
		return nil
	}
	var serving sync.WaitGroup
	serving.Go(func() { m.serveBeacons(s) })
	for range nearbyCalls {
		callLANs(s, self, lans, true)
		time.Sleep(within / nearbyCalls)
	}
	_ = s.conn.Close()
	serving.Wait()

	m.mu.Lock()
	defer m.mu.Unlock()
	for at := range m.seeds.discovered {
		found = append(found, at.addr)
	}
	return found
}

func everyone(family netip.Addr) netip.Addr {
	if family.Is4() {
		return netip.AddrFrom4([4]byte{255, 255, 255, 255})
	}
	return netip.IPv6LinkLocalAllNodes()
}

// searching reports whether this node misses some of the cluster.
func (m *Mesh) searching() bool {
	return len(m.roster.alive)+1 < max(m.config.Nodes.Count, 2)
}

// lans picks one address for each interface and family on which there may be
// other nodes. Calling on all of them shows which one the nodes share.
func (m *Mesh) lans() []local {
	clues := m.clues()
	groups := map[exit][]local{}
	for _, l := range clues.candidates(m.locals) {
		way := exit{l.ifindex, l.addr().Is4()}
		groups[way] = append(groups[way], l)
	}
	var lans []local
	for _, group := range groups {
		best := clues.choose(group)
		lans = append(lans, group[slices.IndexFunc(group, func(l local) bool { return l.addr() == best })])
	}
	return lans
}

func (m *Mesh) serveBeacons(s *udpSocket) {
	s.serve(func(_ netip.Addr, kind kind, body []byte) {
		b, err := decodeBeacon(body)
		if kind != kindBeacon || err != nil {
			return
		}
		var answer beacon
		m.update(func() { answer = m.discover(b) })
		if b.Search && answer.Addr.IsValid() && answer.Via.IsValid() {
			s.sendVia(0, answer.Via, b.Via, kindBeacon, answer.encode())
		}
	}, m.refused)
}

// discover records a beacon and returns this node's answer, which lacks Via if
// there should be none.
func (m *Mesh) discover(b beacon) beacon {
	if m.isLocal(b.Via) {
		return beacon{} // our own, or from behind an identical NAT
	}
	m.seeds.discovered[place{b.ID, b.Addr}] = time.Now()
	if !slices.Contains(m.beacons, b.Via) {
		m.beacons = append(m.beacons[max(0, len(m.beacons)+1-maxBeacons):], b.Via)
		m.chooseAddress()
	}
	answer := beacon{ID: m.opts.ID, Addr: m.roster.self.Addr}
	for _, l := range m.lans() {
		if l.prefix.Contains(b.Via) {
			answer.Via = l.addr()
		}
	}
	return answer
}
