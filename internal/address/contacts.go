package address

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	"drover/internal/election"
)

// Time is counted in rounds that really happened, so that this host's own stall loses it nobody.
const (
	roundEvery = 250 * time.Millisecond
	// calmRounds is how often a host is asked while it answers.
	calmRounds = 4
	// A host is lost after so many questions in a row, and later forgotten.
	lostAfter      = 6
	forgottenAfter = 40
	// maxContacts bounds the clients that are asked, and likewise the other hosts.
	maxContacts = 4
	// recentFor is how long a client keeps its place against a newer one.
	recentFor = time.Minute
)

// contactKind is why a host is asked. A greater one matters more.
type contactKind uint8

const (
	floatingIP contactKind = iota // its holder answers
	sought                        // another node misses it
	member
	bystander
	client // it has asked for a floating IP, or answered one
	gateway
)

// contact is a host that is asked by ARP or NDP whether it hears this one.
type contact struct {
	neighbour
	kind     contactKind
	seen     time.Time // as a client
	answered bool      // ever
	open     int       // questions since its last answer
	silent   int       // rounds since then
	wanted   bool      // as of the next round; a floating IP or a sought host is asked only then
}

func (c *contact) lost() bool { return c.open > lostAfter }

// reached is false for a host that answered once, and has not been asked since.
func (c *contact) reached() bool { return c.answered && !c.lost() && c.silent <= calmRounds+lostAfter }

// steady is true for a host whose answers speak against a node that misses it. A client
// on a poor radio link answers one node and not another by chance.
func (c *contact) steady() bool { return c.reached() && (c.kind == gateway || c.open <= 1) }

// late is true for a host that may be about to be lost.
func (c *contact) late() bool { return c.kind >= member && c.answered && c.open > 0 && !c.lost() }

// contacts are the hosts by which one link is judged. It does no I/O.
type contacts struct {
	list   []*contact // those that matter most first
	rounds int
}

func (cs *contacts) find(ip netip.Addr) *contact {
	if i := slices.IndexFunc(cs.list, func(c *contact) bool { return c.ip == ip }); i >= 0 {
		return cs.list[i]
	}
	return nil
}

func (cs *contacts) add(n neighbour, kind contactKind) *contact {
	c := &contact{neighbour: n, kind: kind}
	cs.list = append(cs.list, c)
	return c
}

// meet notes a frame from a host. Places are not given away lightly: on a busy link no host
// would stay long enough to answer.
func (cs *contacts) meet(now time.Time, n neighbour, kind contactKind, answer bool) {
	c := cs.find(n.ip)
	if (c == nil || c.kind < kind) && cs.makeRoom(now, kind) {
		if c == nil {
			c = cs.add(n, kind)
		}
		c.kind = kind
	}
	if c == nil {
		return
	}
	c.mac = n.mac
	if kind == client {
		c.seen = now
	}
	if answer {
		c.answered, c.open, c.silent = true, 0, 0
	}
}

func (cs *contacts) makeRoom(now time.Time, kind contactKind) bool {
	taken := 0
	for i, c := range cs.list {
		if c.kind == client && kind == client && c.open == 0 && now.Sub(c.seen) > recentFor {
			cs.list = slices.Delete(cs.list, i, i+1)
			return true
		}
		if c.kind == kind {
			taken++
		}
	}
	return kind != floatingIP && taken < maxContacts
}

// want has a host asked in the next round.
func (cs *contacts) want(ip netip.Addr, kind contactKind) {
	c := cs.find(ip)
	if c == nil {
		c = cs.add(neighbour{ip, broadcast}, kind)
	}
	c.wanted = true
}

// setGateways replaces the gateways.
func (cs *contacts) setGateways(ips []netip.Addr) {
	cs.list = slices.DeleteFunc(cs.list, func(c *contact) bool { return c.kind == gateway && !slices.Contains(ips, c.ip) })
	for _, ip := range ips {
		cs.want(ip, gateway)
		cs.find(ip).kind = gateway
	}
}

// round returns whom to ask now. While all is well, one host's answer is enough, unless
// the inquiry is about the clients.
func (cs *contacts) round(inquiry election.Inquiry, isMember func([6]byte) bool) (ask []neighbour) {
	cs.list = slices.DeleteFunc(cs.list, func(c *contact) bool {
		if c.kind < member {
			return !c.wanted
		}
		return c.open >= forgottenAfter && c.kind != gateway && (c.kind != client || !inquiry.Keep)
	})
	for _, c := range cs.list {
		if (c.kind == bystander || c.kind == client) && isMember(c.mac) { // it may be seen before it is heard
			c.kind = member
		}
	}
	slices.SortStableFunc(cs.list, func(a, b *contact) int { return cmp.Compare(b.kind, a.kind) })
	calm, enough := cs.rounds%calmRounds == 0, false
	cs.rounds++
	doubt := slices.ContainsFunc(cs.list, (*contact).late) // then all are asked, so that all are lost at once
	for _, c := range cs.list {
		needed := !enough || c.wanted || c.kind == gateway || c.kind == client && inquiry.Clients
		disputed := c.wanted && c.kind != floatingIP && c.kind != gateway // see steady
		due := c.open > 0 || disputed || doubt && c.kind >= member || needed && (calm || !c.reached())
		enough = enough || c.kind >= member && c.reached()
		c.wanted = false
		c.silent++
		// Its MAC may have changed, but each broadcast wakes the whole link.
		to := c.neighbour
		if c.open > 1 && calm {
			to.mac = broadcast
		}
		if due && (to.mac != broadcast || calm || !c.lost()) {
			c.open++
			ask = append(ask, to)
		}
	}
	return ask
}

// reach sums up the answers for the address that has a floating IP here.
func (cs *contacts) reach(ip netip.Addr, inquiry election.Inquiry) election.Reach {
	levels := [...]election.Level{
		floatingIP: election.Members, sought: election.Hosts, member: election.Members,
		bystander: election.Hosts, client: election.Clients, gateway: election.Gateway,
	}
	r := election.Reach{Level: election.Nobody}
	for _, c := range cs.list {
		if c.reached() {
			r.Level = max(r.Level, levels[c.kind])
		}
		switch {
		case c.ip == ip:
			r.Apart = inquiry.Holder && c.lost()
		case c.ip == inquiry.Seek && c.steady():
			r.Found, r.Level = c.ip, max(r.Level, election.Clients)
		case c.lost() && !r.Missed.IsValid() && (c.kind == gateway || c.kind == client && c.answered):
			r.Missed = c.ip
		}
	}
	return r
}

// lostGateway is one that used to answer, if there is any.
func (cs *contacts) lostGateway() netip.Addr {
	for _, c := range cs.list {
		if c.kind == gateway && c.answered && c.lost() {
			return c.ip
		}
	}
	return netip.Addr{}
}
