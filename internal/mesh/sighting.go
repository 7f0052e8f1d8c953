package mesh

import (
	"cmp"
	"fmt"
	"net/netip"
	"strings"
	"time"
)

// proofLasts is how long a node's own word shows that it is alive.
const proofLasts = 5 * time.Second

// place is a node at an address. memberlist refuses a known name at a new
// address, so its names are places: a node that moves is a newcomer to it.
type place struct {
	id   ID
	addr netip.Addr
}

func (p place) String() string { return p.id.String() + "@" + p.addr.String() }

func (p place) compare(o place) int { return cmp.Or(p.addr.Compare(o.addr), cmp.Compare(p.id, o.id)) }

func parsePlace(name string) (p place, err error) {
	id, addr, _ := strings.Cut(name, "@")
	if err := p.id.UnmarshalText([]byte(id)); err != nil {
		return place{}, err
	}
	if p.addr, err = netip.ParseAddr(addr); err != nil {
		return place{}, fmt.Errorf("a node's address: %w", err)
	}
	return p, nil
}

// sighting is the evidence that a node is at a place. Gossip is hearsay and
// outlives a node by many seconds, so after a move or a wipe two sightings
// contradict each other for a while. Proof decides between them.
type sighting struct {
	place
	profile *profile // from gossip, if it was readable
	name    string   // from a heartbeat

	since    time.Time // when it was first seen
	proof    time.Time // when the node itself last spoke from there
	until    time.Time // it lasts until then without gossip
	gossip   bool      // memberlist lists it
	gossipAt time.Time // when it was first seen, or gossip last dropped it
}

func (s *sighting) proved(now time.Time) bool { return now.Sub(s.proof) < proofLasts }

// coexists reports whether both spoke after both were known: they are two
// machines, not one before and after a change.
func (s *sighting) coexists(o *sighting, now time.Time) bool {
	return s.proved(now) && o.proved(now) && s.proof.After(o.since) && o.proof.After(s.since)
}

// beats reports whether s is believed over o, which has its ID or its address.
func (s *sighting) beats(o *sighting, now time.Time) bool {
	switch {
	case s.id == o.id && s.gossip != o.gossip:
		return s.gossip // a heartbeat may have come from another of the node's addresses
	case s.coexists(o, now) && s.id == o.id && s.since.Sub(o.since).Abs() > proofLasts:
		return s.since.Before(o.since) // a copy does not push its original aside
	case s.coexists(o, now):
		return s.compare(o.place) < 0 // the same on every node
	default:
		return s.latest().After(o.latest())
	}
}

func (s *sighting) latest() time.Time {
	if s.proof.After(s.since) {
		return s.proof
	}
	return s.since
}

// strongest keeps the most believable sighting for each key.
func strongest[K comparable](all []*sighting, key func(*sighting) K, now time.Time) []*sighting {
	var kept []*sighting
	index := map[K]int{}
	for _, s := range all {
		if i, seen := index[key(s)]; !seen {
			index[key(s)] = len(kept)
			kept = append(kept, s)
		} else if s.beats(kept[i], now) {
			kept[i] = s
		}
	}
	return kept
}
