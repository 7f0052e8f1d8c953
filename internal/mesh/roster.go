package mesh

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"time"

	"drover/internal/config"
)

// record is what is remembered about a node, alive or not.
type record struct {
	ID   ID         `json:"id"`
	Addr netip.Addr `json:"address"`
	profile
}

func (r record) equal(o record) bool {
	return r.ID == o.ID && r.Addr == o.Addr && r.profile.equal(o.profile)
}

// roster turns sightings into members. It does no I/O and reads no clock.
type roster struct {
	self      record
	others    []record // in the order they were first seen
	sightings map[place]*sighting

	// As of the last settle:
	alive   map[ID]*sighting
	settled []record
}

func newRoster(id ID, p profile, remembered []record) *roster {
	r := &roster{self: record{ID: id, profile: p}, sightings: map[place]*sighting{}}
	for _, rec := range remembered {
		if rec.ID == id {
			r.self.Addr, r.self.Twin = rec.Addr, rec.Twin && rec.Host == p.Host
		} else if r.find(rec.ID) == nil && rec.ID != 0 && rec.Addr.IsValid() && validHost(rec.Host) {
			r.others = append(r.others, rec)
		}
	}
	return r
}

func (r *roster) find(id ID) *record {
	if i := slices.IndexFunc(r.others, func(rec record) bool { return rec.ID == id }); i >= 0 {
		return &r.others[i]
	}
	return nil
}

// records lists the other nodes and then this one.
func (r *roster) records() []record { return append(slices.Clone(r.others), r.self) }

func (r *roster) sight(at place, now time.Time) *sighting {
	if r.sightings[at] == nil {
		r.sightings[at] = &sighting{place: at, since: now, gossipAt: now}
	}
	return r.sightings[at]
}

// joined records that gossip lists a node. The profile may be nil.
func (r *roster) joined(at place, p *profile, now time.Time) {
	s := r.sight(at, now)
	s.gossip, s.profile = true, p
}

// left records that gossip has given a node up.
func (r *roster) left(at place, now time.Time) {
	if s := r.sightings[at]; s != nil {
		s.gossip, s.gossipAt, s.profile = false, now, nil
	}
}

// gossipEnded gives the nodes that gossip listed time to be found again.
func (r *roster) gossipEnded(now time.Time) {
	for at, s := range r.sightings {
		if s.gossip {
			s.until = now.Add(proofLasts)
			r.left(at, now)
		}
	}
}

// answered records the answer to a question that was sent at asked.
func (r *roster) answered(at place, asked time.Time) {
	if s := r.sightings[at]; s != nil && asked.After(s.proof) {
		s.proof = asked
	}
}

// heard records a heartbeat, and reports whether it told anything new.
func (r *roster) heard(at place, name string, now time.Time) bool {
	if at.id == r.self.ID {
		return false // our own, or a clone's, which gossip tells apart
	}
	s := r.sight(at, now)
	news := s.until.IsZero() || s.name != name
	s.name, s.proof, s.until = name, now, now.Add(proofLasts)
	return news
}

// forget drops a node unless it is alive.
func (r *roster) forget(id ID) bool {
	if r.alive[id] != nil {
		return false
	}
	r.others = slices.DeleteFunc(r.others, func(rec record) bool { return rec.ID == id })
	return true
}

// settle decides who is alive and where, and reports whether a record changed.
func (r *roster) settle(now time.Time) bool {
	maps.DeleteFunc(r.sightings, func(_ place, s *sighting) bool { return !s.gossip && !now.Before(s.until) })
	live := slices.DeleteFunc(r.sorted(), func(s *sighting) bool { return s.id == r.self.ID || s.addr == r.self.Addr })
	live = strongest(live, func(s *sighting) netip.Addr { return s.addr }, now)
	live = strongest(live, func(s *sighting) ID { return s.id }, now)
	r.alive = map[ID]*sighting{}
	for _, s := range live {
		r.alive[s.id] = s
		r.remember(s)
	}
	r.dropReplaced()
	r.settleTwin(now)

	before := r.settled
	r.settled = r.records()
	return !slices.EqualFunc(before, r.settled, record.equal)
}

func (r *roster) sorted() []*sighting {
	return slices.SortedFunc(maps.Values(r.sightings), func(a, b *sighting) int { return a.compare(b.place) })
}

func (r *roster) remember(s *sighting) {
	if r.find(s.id) == nil {
		r.others = append(r.others, record{ID: s.id, profile: profile{Host: s.id.String()}})
	}
	rec := r.find(s.id)
	rec.Addr = s.addr
	if s.profile != nil {
		rec.profile = *s.profile
	} else if host, twin := splitName(s.name, s.id); validHost(host) {
		rec.Host, rec.Twin = host, twin
	}
}

// dropReplaced drops the earlier life of a wiped machine: a dead node whose
// host name and address a live one has. Twins that swapped addresses stay.
func (r *roster) dropReplaced() {
	all := r.records()
	r.others = slices.DeleteFunc(r.others, func(old record) bool {
		return !r.isAlive(old.ID) && !old.Twin && slices.ContainsFunc(all, func(rec record) bool {
			return rec.Host == old.Host && rec.Addr == old.Addr && r.isAlive(rec.ID)
		})
	})
}

// settleTwin makes this node a twin once another proves to have its host name,
// for as long as any other record has that name.
func (r *roster) settleTwin(now time.Time) {
	twin := false
	for _, rec := range r.others {
		s := r.alive[rec.ID]
		if rec.Host == r.self.Host {
			twin = twin || r.self.Twin || s != nil && s.proved(now)
		}
	}
	r.self.Twin = twin
}

func (r *roster) isAlive(id ID) bool { return id == r.self.ID || r.alive[id] != nil }

// doubtful lists the gossiped places that share an ID, an address or a host
// name with another. They should be asked for proof.
func (r *roster) doubtful() []place {
	ids, addrs, hosts := map[ID]int{r.self.ID: 1}, map[netip.Addr]int{}, map[string]int{r.self.Host: 1}
	for _, s := range r.sightings {
		ids[s.id]++
		addrs[s.addr]++
		if s.profile != nil {
			hosts[s.profile.Host]++
		}
	}
	var places []place
	for _, s := range r.sightings {
		shared := ids[s.id] > 1 || addrs[s.addr] > 1 || s.profile != nil && hosts[s.profile.Host] > 1
		if shared && s.gossip && s.addr != r.self.Addr {
			places = append(places, s.place)
		}
	}
	return places
}

// unjoined lists where gossip lacks a node: at one of the seeds, or where a
// known node was last.
func (r *roster) unjoined(seeds []netip.Addr) []netip.Addr {
	joined := map[netip.Addr]bool{r.self.Addr: true}
	for _, s := range r.sightings {
		joined[s.addr] = joined[s.addr] || s.gossip
	}
	addrs := slices.Clone(seeds)
	for _, rec := range r.others {
		addrs = append(addrs, rec.Addr)
	}
	return sortedSet(slices.DeleteFunc(addrs, func(a netip.Addr) bool { return joined[a] }))
}

func (r *roster) members(rules config.LabelRules) []Member {
	var members []Member
	names := r.names()
	for _, rec := range r.records() {
		labels := config.Labels{}
		for i := range rules { // a twin goes by both of its names
			maps.Copy(labels, rules[i:i+1].For(rec.Host, rec.Addr))
			maps.Copy(labels, rules[i:i+1].For(names[rec.ID], rec.Addr))
		}
		maps.Copy(labels, rec.Labels)
		members = append(members, Member{
			ID: rec.ID, Name: names[rec.ID], Addr: rec.Addr, Labels: labels, Version: rec.Version, Alive: r.isAlive(rec.ID),
		})
	}
	slices.SortFunc(members, func(a, b Member) int { return cmp.Compare(a.Name, b.Name) })
	return members
}

func sortedSet(addrs []netip.Addr) []netip.Addr {
	slices.SortFunc(addrs, netip.Addr.Compare)
	return slices.Compact(addrs)
}
