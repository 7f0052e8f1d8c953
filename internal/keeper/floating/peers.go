package floating

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	"drover/internal/address"
	"drover/internal/election"
	"drover/internal/mesh"
	"drover/internal/notice"
)

// meetMembers makes the engine's peers those that the mesh knows.
func (l *Loop) meetMembers() {
	listed := map[election.NodeID]bool{}
	for _, m := range l.opts.Mesh.Members() {
		id := election.NodeID(m.ID)
		listed[id] = true
		if id == l.self {
			continue
		}
		if l.link.peers[id] == nil {
			l.engine.Meet(id)
		}
		p := l.link.peer(id)
		p.name, p.gossiping = m.Name, m.Alive
		if m.Addr.IsValid() && (m.Alive || !p.alive) {
			p.addr = m.Addr
		}
	}
	for id, p := range l.link.peers {
		if !listed[id] && !p.alive && time.Since(p.direct) > time.Second {
			l.engine.Forget(id)
			delete(l.link.peers, id)
		}
	}
}

// watchPeers records who has come and gone.
func (l *Loop) watchPeers(now time.Time) {
	for _, seen := range l.engine.Peers() {
		p := l.link.peer(seen.ID)
		if seen.HearsMe {
			p.hearsMe = now
		}
		if seen.Alive == p.alive {
			continue
		}
		name := l.name(seen.ID)
		switch p.alive = seen.Alive; {
		case p.alive && p.everHeard:
			l.opts.Event(notice.NodeUp, name, name+" is back")
		case p.alive:
			l.opts.Log.Info("heard a node", "node", name)
		case seen.Phase == election.Gone:
			l.opts.Event(notice.NodeDown, name, name+" has stopped")
		default:
			l.opts.Event(notice.NodeDown, name, name+" does not answer")
		}
		p.everHeard, p.aliveSince = true, now
	}
}

func (l *Loop) name(id election.NodeID) string {
	if id == l.self {
		return l.opts.Mesh.Self().Name
	}
	if p := l.link.peers[id]; p != nil && p.name != "" {
		return p.name
	}
	return mesh.ID(id).String()
}

// neighbours lists the peers for the address manager, in a stable order.
func (l *Loop) neighbours() (peers []address.Peer, addrs []netip.Addr) {
	for _, p := range l.link.peers {
		peers = append(peers, address.Peer{Addr: p.addr, MACs: p.macs, Alive: p.alive})
	}
	slices.SortFunc(peers, func(a, b address.Peer) int { return cmp.Or(a.Addr.Compare(b.Addr), len(a.MACs)-len(b.MACs)) })
	for _, p := range peers {
		if p.Alive {
			addrs = append(addrs, p.Addr)
		}
	}
	return peers, addrs
}
