package election

import (
	"net/netip"
	"time"
)

// A link may have a carrier and carry nothing, while heartbeats take another. No node
// can tell that from a quiet link, or from a gateway that is down for all. So each says
// whom it reaches, and is judged only against the others.

// Level is the most useful kind of host that answers a node on an address's link.
type Level uint8

// The levels. Their numbers are on the wire.
const (
	Unmeasured Level = iota // the link has no ARP, or the node's release does not ask
	Nobody
	Members
	Hosts   // some outside the cluster
	Clients // recent ones of a floating address
	Gateway
)

// Reach is who answers a node's ARP or NDP on an address's link.
type Reach struct {
	Level Level
	// Apart is set by a standby whose questions for the address itself go unanswered.
	Apart bool
	// Missed is a gateway or a recent client that does not answer, and Found the host
	// that Inquiry.Seek names, if that does.
	Missed, Found netip.Addr
}

func (r Reach) troubled() bool { return r.Apart || r.Missed.IsValid() }

// Inquiry is what a node is to ask on an address's link, besides whether any host answers.
type Inquiry struct {
	Holder  bool       // whether the address answers
	Clients bool       // whether each recent client does
	Search  bool       // look for hosts, if none is known
	Seek    netip.Addr // a host that another node misses
	Keep    bool       // do not forget the missed host, as it answers others
}

// Handicap says that another node reaches more on an address's link. The zero value is none.
type Handicap struct {
	Fitness Fitness // the most that this node should claim
	By      NodeID
	Host    netip.Addr // that only the other reaches; invalid if that goes for all
}

// reaching is an address's state in the comparison.
type reaching struct {
	inquiry  Inquiry
	handicap Handicap
	disputed time.Time // since when the comparison has spoken against handicap
}

// compareReach works out what to ask on the link, and whether another node does better there.
func (e *Engine) compareReach(now time.Time, a *address) {
	own, found := a.local.Reach, Handicap{}
	ask := Inquiry{Clients: a.role.InCharge(), Search: own.Apart, Keep: a.handicap.By != 0}
	others := a.involved
	if own.troubled() {
		others = e.peers
	}
	for _, p := range others {
		c, ok := p.claim(a.key)
		if !ok {
			continue
		}
		ask.Search = ask.Search || c.Reach.Apart
		if c.Reach.Missed.IsValid() && (!ask.Seek.IsValid() || p.id == a.holder) {
			ask.Seek = c.Reach.Missed
		}
		if h := outreached(own, c.Reach); h.Fitness != 0 && (found.By == 0 || h.Fitness < found.Fitness) {
			found, found.By = h, p.id
		}
	}
	c := a.last
	answers := a.direct && c.Role == Holding && c.Ready && !c.Ceded && !c.Unannounced
	ask.Holder = answers && (ask.Search || ask.Keep || c.Next[0] == e.self || c.Next[1] == e.self)
	a.inquiry = ask

	wait := handicapAfter
	if found.By == 0 {
		wait = handicapLingers
	}
	switch {
	case found.Fitness == a.handicap.Fitness:
		a.disputed = time.Time{}
	case a.disputed.IsZero():
		a.disputed = now
	case now.Sub(a.disputed) >= wait:
		a.handicap, a.disputed = found, time.Time{}
	}
}

// outreached compares two nodes. That one knows of fewer hosts proves nothing, unless the
// link does not join the two, or both have asked the same host.
func outreached(own, other Reach) Handicap {
	lacks := own.Missed.IsValid() && own.Missed == other.Found
	switch {
	case own.Level == Unmeasured:
	case own.Apart != other.Apart && min(other.Level, Hosts) > own.Level:
		return Handicap{Fitness: Broken}
	case lacks && other.Level > own.Level:
		return Handicap{Fitness: Broken, Host: own.Missed}
	case lacks && other.Level == own.Level && own.Apart == other.Apart:
		return Handicap{Fitness: CutOff(1), Host: own.Missed} // it still serves the rest
	}
	return Handicap{}
}
