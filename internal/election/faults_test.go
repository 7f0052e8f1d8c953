package election_test

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	"drover/internal/election"
)

// faults are those of a node that heartbeats do not show.
type faults struct {
	linkDead    bool // the addresses' link carries nothing; heartbeats take another
	gatewayLost bool // only the gateway does not answer it
	missesPeers bool // it does not hear the other nodes' ARP replies
	misrouted   bool // as the holder, it fails its self-check
	captured    bool // likewise, and the NAT rule can be found
	overloaded  bool // as the holder, it fails the address's check
}

// symptoms are what a keeper has found out about them. Each takes a while to show.
type symptoms struct {
	reach, upcoming election.Reach
	steady          int // rounds in which upcoming has been true
	held            int // rounds as the holder
	penalty         time.Time
}

const examineEvery = 250 * ms

var gatewayIP = netip.MustParseAddr("192.0.2.1")

// examine is the keeper's round of probes and checks.
func (p *process) examine() {
	for _, d := range p.addresses {
		if truth := p.trueReach(d); truth != d.upcoming {
			d.upcoming, d.steady = truth, -p.w.rng.IntN(4)
		}
		d.steady++
		worse := d.upcoming.Level < d.reach.Level || d.upcoming.Apart && !d.reach.Apart
		if d.steady >= 6 || !worse && d.steady >= 1 || d.reach.Level == election.Unmeasured {
			d.reach = d.upcoming
		}
		d.reach.Apart = d.reach.Apart && d.view.Inquiry.Holder
		d.held++
		if d.view.Role != election.Holding {
			d.held = 0
		}
		if d.held >= 4 && (p.misrouted || p.captured) {
			d.penalty = p.w.now().Add(5 * time.Second)
		} else if d.held >= 4 {
			d.penalty = time.Time{}
		}
	}
	p.publish()
	p.after(examineEvery, p.examine)
}

func (p *process) trueReach(d *duty) election.Reach {
	w := p.w
	joined := func(n *node) bool { return n != p.node && !n.linkDead && !p.linkDead }
	r := election.Reach{Level: election.Nobody}
	r.Apart = d.view.Inquiry.Holder && !slices.ContainsFunc(w.holders(d.key), joined)
	switch {
	case p.linkDead:
	case w.gateway && !w.gatewayDown && !p.gatewayLost:
		r.Level, r.Found = election.Gateway, d.view.Inquiry.Seek
	case !w.deserted:
		r.Level = election.Hosts
	case slices.ContainsFunc(w.nodes, joined):
		r.Level = election.Members
	}
	if w.gateway && r.Level != election.Gateway {
		r.Missed = gatewayIP
	}
	return r
}

// diagnose adds the symptoms to what the node says of itself.
func (p *process) diagnose(key election.Key, l *election.Local) {
	i := slices.IndexFunc(p.addresses, func(d *duty) bool { return d.key == key })
	if i < 0 {
		return
	}
	d := p.addresses[i]
	l.Reach = d.reach
	if l.Fitness < election.Fit {
		l.Faults = election.OwnFault
	}
	note := func(fault election.Faults, fitness election.Fitness, patience, onset time.Duration) {
		l.Faults, l.Fitness, l.Patience, l.Onset = l.Faults|fault, min(l.Fitness, fitness), patience, onset
	}
	if h := d.view.Handicap; h.By != 0 {
		note(election.LinkFault, h.Fitness, 0, 10*time.Second)
	}
	if p.overloaded && d.held >= 8 {
		note(election.CheckFault, election.CheckFailed, time.Second, 4*time.Second)
	}
	if p.w.now().Before(d.penalty) {
		note(election.PathFault, election.Broken, 0, time.Minute)
	}
	if p.captured {
		l.Faults, l.Patience = l.Faults|election.CaptureFault, 3*time.Second
	}
}

// movesAtMost returns a check that bounds the moves of each address from now on.
func (w *world) movesAtMost(each int) func() error {
	before := w.moves
	return func() error {
		if moves := w.moves - before; moves > each*len(w.keys) {
			return fmt.Errorf("%d moves of %d addresses, want at most %d each", moves, len(w.keys), each)
		}
		return nil
	}
}

// heldByOthers checks that each address is held by one node, and by none of these.
func (w *world) heldByOthers(than ...*node) func() error {
	others := slices.DeleteFunc(slices.Clone(w.nodes), func(n *node) bool { return slices.Contains(than, n) })
	var checks []func() error
	for _, key := range w.keys {
		checks = append(checks, w.heldBy(key, others...))
	}
	return all(checks...)
}

// deadLink leaves some nodes a carrier and heartbeats, but not the clients.
func deadLink(w *world) {
	w.gateway = w.rng.IntN(2) == 0
	jointStart(w)
	w.wait(3 * time.Second)
	w.always = append(w.always, w.neverTwo, w.movesAtMost(1))
	dead := []*node{w.anyHolder()}
	if len(w.nodes) > 2 {
		dead = append(dead, w.anyNode())
	}
	onlyGateway := w.gateway && w.rng.IntN(2) == 0
	for _, n := range dead {
		n.linkDead, n.gatewayLost = !onlyGateway, onlyGateway
	}
	w.logf("%v lose the link; only the gateway: %v", dead, onlyGateway)
	w.within(12*time.Second, w.heldByOthers(dead...))
	w.throughout(5*time.Second, w.unmoved())
	w.heal()
	w.throughout(2*time.Second, w.unmoved())
}

// faultOfAll gives every node one fault, which no move can cure.
func faultOfAll(w *world) {
	w.gateway = true
	jointStart(w)
	w.wait(3 * time.Second)
	kind := w.rng.IntN(5)
	w.logf("all have fault %d", kind)
	w.gatewayDown = kind == 0
	for _, n := range w.nodes {
		n.faults = faults{linkDead: kind == 1, captured: kind == 2, misrouted: kind == 3, overloaded: kind == 4}
	}
	w.always = append(w.always, w.neverTwo, w.movesAtMost([]int{0, 0, 0, 1, 2}[kind]))
	w.wait(12 * time.Second)
	w.gatewayDown = false
	for _, n := range w.nodes {
		n.faults = faults{}
	}
	w.wait(6 * time.Second)
	w.must(all(w.settled, w.fittest)())
}

// twoHolders parts a holder from all, and then lets all but its successors hear it.
func twoHolders(w *world) {
	soloStart(w)
	senior := w.nodes[0]
	senior.side = 1
	w.wait(w.between(2*time.Second, 3*time.Second))
	successors := map[*node]bool{}
	for _, key := range w.keys {
		successors[w.caches[0][key]] = true
	}
	if len(successors) == len(w.nodes)-1 {
		delete(successors, w.caches[0][w.keys[0]]) // one must hear both
	}
	w.heal()
	for n := range successors {
		w.cuts[[2]*node{n, senior}], w.cuts[[2]*node{senior, n}] = true, true
	}
	w.within(6*time.Second, w.settled)
	w.throughout(2*time.Second, all(w.neverTwo, w.unmoved()))
}
