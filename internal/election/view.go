package election

import (
	"cmp"
	"slices"
	"time"
)

// View is what this node should do about an address, and what it knows of it.
type View struct {
	Role Role
	// Term changes with Role. Pass it to Applied and Drained.
	Term  uint64
	Ready bool
	// Hushed forbids a holder to announce the address, and Muted also to answer
	// ARP and NDP for it.
	Hushed, Muted bool
	// Announcements rises whenever a holder should announce the address again,
	// and Victories whenever it has outlasted another holder.
	Announcements, Victories uint64
	// Inherited is true when the address came straight from a member that had it.
	Inherited bool
	Probe     bool // ask the link who uses the address, and report by SetSurvey
	Solicit   bool // get other hosts on the link to say something, likewise
	// PassTo is who gets the packets of connections that are not this node's:
	// the former holders while it is in charge, the holder while it drains.
	PassTo []Via

	Inquiry  Inquiry  // report by Local.Reach
	Handicap Handicap // Local.Fitness should heed it
	// Stuck is true while a holder keeps the address from a fitter standby, as the move would not help.
	Stuck     bool
	Contested bool // this node hears two holders

	Holder  NodeID
	Relayed bool // the holder is heard only through other nodes
	Claim   Claim
	Partner NodeID // the other node concerned in this node's last change
}

// View returns the state of an address as of the last step.
func (e *Engine) View(now time.Time, key Key) View {
	a := e.byKey[key]
	if a == nil {
		return View{}
	}
	v := View{
		Role: a.role, Term: a.term, Ready: a.ready, Hushed: a.hushed || a.aside, Muted: a.muted || a.aside,
		Announcements: a.announcements, Victories: a.victories, Inherited: a.inherited,
		Probe: a.probe, Solicit: a.solicit, Holder: a.holder, Partner: a.partner,
		Inquiry: a.inquiry, Handicap: a.handicap, Stuck: a.role == Holding && a.trail.stuck, Contested: e.contested(now, a),
	}
	switch {
	case a.role.InCharge():
		v.PassTo = e.drainers(a)
		v.Claim = Claim{
			Key: key, Role: a.role, Fitness: a.local.Fitness, Ready: a.ready, Deaf: a.deaf, Ceded: a.local.Ceded,
			Pinned: a.pinned, Unannounced: a.lacksClients(), Cause: a.cause, Tenure: now.Sub(a.since), Next: a.next,
		}
	case a.direct:
		v.Claim = a.last
		if p := e.known(a.holder); p != nil {
			v.Claim = p.claims[key]
			v.Claim.Tenure += now.Sub(p.heard)
		}
		if a.role == Draining && a.last.Via != (Via{}) {
			v.PassTo = []Via{a.last.Via}
		}
	default:
		v.Relayed = a.holder != 0
	}
	return v
}

// drainers lists the peers that may still have connections on an address that
// this node is in charge of.
func (e *Engine) drainers(a *address) []Via {
	if !a.role.InCharge() {
		return nil
	}
	var vias []Via
	for _, p := range a.involved {
		if c, ok := p.claim(a.key); ok && (c.Role == Draining || c.Role == Offering) {
			vias = append(vias, c.Via)
		}
	}
	return vias
}

// Peer is another node as the election sees it.
type Peer struct {
	ID      NodeID
	Alive   bool
	Phase   Phase
	HearsMe bool
	Claims  map[Key]Claim // shared with the engine until its next call
}

// Peers lists every other node known, by ID.
func (e *Engine) Peers() []Peer {
	peers := make([]Peer, len(e.peers))
	for i, p := range e.peers {
		peers[i] = Peer{ID: p.id, Alive: p.alive, Phase: p.phase, HearsMe: p.hearsMe}
		if p.alive {
			peers[i].Claims = p.claims
		}
	}
	slices.SortFunc(peers, func(a, b Peer) int { return cmp.Compare(a.ID, b.ID) })
	return peers
}

// Phase is this node's phase.
func (e *Engine) Phase() Phase { return e.phase }
