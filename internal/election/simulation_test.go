package election_test

import (
	"flag"
	"fmt"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"time"

	"drover/internal/election"
)

var (
	runs  = flag.Uint64("runs", defaultRuns, "simulated runs of each scenario")
	first = flag.Uint64("seed", 0, "seed of the first simulated run")
)

func TestMain(m *testing.M) {
	debug.SetGCPercent(1000) // the heap is tiny, and every packet is garbage
	m.Run()
}

// scenario is a kind of simulated run, whose details come from the seed.
type scenario struct {
	name     string
	minNodes int
	play     func(*world)
}

func scenarios() []scenario {
	return []scenario{
		{"start", 1, staggeredStart},
		{"failover", 2, failover},
		{"loss", 2, lossyNetwork},
		{"planned", 2, plannedWork},
		{"bystander", 2, faultyBystander},
		{"holder", 2, faultyHolder},
		{"blink", 2, blink},
		{"relay", 3, cutFromHolder},
		{"partition", 2, partition},
		{"rivals", 3, twoHolders},
		{"link", 2, deadLink},
		{"shared", 2, faultOfAll},
		{"chaos", 1, chaos},
	}
}

func (s scenario) world(seed uint64) *world {
	return newWorld(seed, s.minNodes+int(seed%uint64(8-s.minNodes)), 1+int(seed/7%6))
}

// share gives fewer runs to the scenarios that take many simulated seconds.
func (s scenario) share(runs uint64) uint64 {
	if slices.Contains([]string{"rivals", "link", "shared"}, s.name) {
		return max(runs/5, 1)
	}
	return runs
}

func TestSimulation(t *testing.T) {
	for _, s := range scenarios() {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			for seed := *first; seed < *first+s.share(*runs); seed++ {
				w := s.world(seed)
				if err := w.try(func() { s.play(w) }); err != nil {
					t.Fatalf("go test -run %s -seed %d -runs 1 (%d nodes, %+v)\n%v", t.Name(), seed, len(w.nodes), w.timing, err)
				}
			}
		})
	}
}

func (w *world) anyNode() *node { return w.nodes[w.rng.IntN(len(w.nodes))] }

func (w *world) anyKey() election.Key { return w.keys[w.rng.IntN(len(w.keys))] }

func (w *world) anyHolder() *node { return w.caches[0][w.anyKey()] }

func (w *world) anyBut(not *node) *node {
	for {
		if n := w.anyNode(); n != not {
			return n
		}
	}
}

// jointStart starts all nodes at about the same time, and lets them settle.
func jointStart(w *world) {
	for _, n := range w.nodes {
		w.after(w.between(0, 100*ms), n.start)
	}
	w.throughout(w.between(time.Second, 1400*ms), w.neverTwo)
	w.must(all(w.settled, w.even)())
}

// soloStart leaves every address on the first node.
func soloStart(w *world) {
	w.nodes[0].start()
	w.wait(2300 * ms)
	for _, n := range w.nodes {
		n.start()
	}
	w.throughout(w.between(time.Second, 1400*ms), all(w.settled, w.unmoved()))
}

func staggeredStart(w *world) {
	spread := w.between(0, 3*time.Second)
	for _, n := range w.nodes {
		w.after(w.between(0, spread), n.start)
	}
	w.throughout(spread+700*ms, w.neverTwo)
	w.must(w.settled())
	if spread < 1500*ms {
		w.must(w.even())
	}
}

// failover ends holders one by one, then brings them back.
func failover(w *world) {
	jointStart(w)
	w.always = append(w.always, w.neverTwo)
	for range min(len(w.nodes)-1, 3) {
		n := w.anyHolder()
		if w.rng.IntN(2) == 0 {
			n.powerOff()
		} else {
			n.kill()
		}
		w.within(w.timing.DownAfter+15*ms, w.settled)
		w.must(w.even())
		w.wait(w.between(600*ms, time.Second))
	}
	for _, n := range w.nodes {
		w.after(w.between(0, 500*ms), n.start)
	}
	w.throughout(1500*ms, w.unmoved())
}

func lossyNetwork(w *world) {
	jointStart(w)
	w.loss, w.delay = 0.01, w.between(ms, 20*ms)
	w.throughout(5*time.Second, all(w.neverTwo, w.unmoved()))
	w.anyHolder().powerOff()
	w.within(w.timing.DownAfter+4*w.delay+60*ms, w.settled)
}

// plannedWork moves, drains, restarts and upgrades, with no moment unserved.
func plannedWork(w *world) {
	jointStart(w)
	w.loss = 0.01
	w.always = append(w.always, w.neverTwo, w.served)
	for range 4 {
		n := w.anyHolder()
		switch w.rng.IntN(4) {
		case 0:
			key := w.anyKey()
			for range 1 + w.rng.IntN(3) { // while the last is still draining
				holder := w.caches[0][key]
				heir, err := holder.move(key, []*node{nil, w.anyBut(holder)}[w.rng.IntN(2)])
				w.must(err)
				w.within(500*ms, w.heldBy(key, heir))
			}
		case 1:
			n.setFitness(election.Drained)
			w.within(500*ms, all(w.settled, w.fittest))
			n.setFitness(election.Fit)
		case 2:
			n.stop()
			w.within(n.drain+500*ms, n.exited)
			n.start()
		case 3:
			gap := w.between(10*ms, 800*ms)
			n.upgrade(gap)
			w.throughout(gap+200*ms, w.unmoved())
		}
		w.wait(w.between(600*ms, 900*ms))
		w.must(w.settled())
	}
}

func (w *world) heldBy(key election.Key, nodes ...*node) func() error {
	return func() error {
		if n := w.caches[0][key]; !slices.Contains(nodes, n) {
			return fmt.Errorf("clients of %s point at %v, want one of %v", w.name(key), n, nodes)
		}
		return w.heldByOne(key)
	}
}

func (n *node) exited() error {
	if n.process != nil {
		return fmt.Errorf("%v still runs", n)
	}
	return nil
}

// cutOff gives a node one of the faults that keep it from serving anybody.
func (n *node) cutOff() {
	switch n.w.rng.IntN(5) {
	case 0:
		n.deaf = true
	case 1:
		n.mute = true
	case 2:
		n.deaf, n.mute = true, true
	case 3:
		n.firewalled = true
	case 4:
		n.pause()
	}
	n.w.logf("%v: deaf %v, mute %v, firewalled %v", n, n.deaf, n.mute, n.firewalled)
}

func faultyBystander(w *world) {
	soloStart(w)
	w.always = append(w.always, w.unmoved())
	n := w.anyBut(w.nodes[0])
	n.cutOff()
	w.wait(w.between(10*ms, 2500*ms))
	w.heal()
	n.resume()
	w.wait(time.Second)
	w.must(w.settled())
}

// faultyHolder checks that the others take over, and keep what they took.
func faultyHolder(w *world) {
	jointStart(w)
	n := w.anyHolder()
	n.cutOff()
	w.within(1200*ms, func() error {
		if slices.ContainsFunc(w.keys, func(k election.Key) bool { return w.caches[0][k] == n }) {
			return fmt.Errorf("clients still point at %v", n)
		}
		return w.served()
	})
	w.always = append(w.always, w.unmoved())
	w.wait(w.between(time.Second, 2*time.Second))
	w.heal()
	n.resume()
	w.within(time.Second, w.settled)
	w.wait(500 * ms)
}

// blink takes the holder's link away, with or without the carrier, for about as long
// as a takeover needs. A successor keeps what it took, and is the only one to answer.
func blink(w *world) {
	soloStart(w)
	n := w.nodes[0]
	if w.rng.IntN(2) == 0 {
		n.plug(false)
	} else {
		n.deaf, n.mute = true, true
	}
	w.wait(w.between(10*ms, []time.Duration{2 * w.timing.DownAfter, 3 * time.Second}[w.rng.IntN(2)]))
	for _, key := range w.keys {
		if successor := w.caches[0][key]; successor != n {
			w.always = append(w.always, w.heldBy(key, successor))
		}
	}
	w.heal()
	w.within(time.Second, w.settled)
	w.wait(time.Second)
}

// cutFromHolder keeps one standby from hearing the holder, which then dies.
func cutFromHolder(w *world) {
	soloStart(w)
	holder, n := w.nodes[0], w.anyBut(w.nodes[0])
	w.cuts[[2]*node{holder, n}], w.cuts[[2]*node{n, holder}] = true, w.rng.IntN(2) == 0
	w.logf("%v does not hear %v", n, holder)
	w.always = append(w.always, w.neverTwo)
	w.throughout(w.between(time.Second, 2*time.Second), w.unmoved())
	holder.powerOff()
	w.within(w.timing.DownAfter+15*ms, w.settled)
	w.wait(time.Second)
}

func partition(w *world) {
	jointStart(w)
	seniors := w.unmoved()
	stays := w.anyNode()
	w.anyBut(stays).side = 1
	for _, n := range w.nodes {
		if n != stays && w.rng.IntN(3) == 0 {
			n.side = 1
		}
		w.logf("%v is on side %d", n, n.side)
	}
	lasts, bound := w.between(10*ms, 3*time.Second), time.Second
	if len(w.nodes) >= 8 { // a side may have neither the holder nor a standby
		bound *= 2
	}
	w.wait(lasts)
	for side, cache := range w.caches {
		for _, key := range w.keys {
			if n := cache[key]; lasts > bound && (n.side != side || !n.answers(key)) {
				w.must(fmt.Errorf("%s is not served on side %d", w.name(key), side))
			}
		}
	}
	w.heal()
	w.wait(time.Second)
	w.throughout(500*ms, all(w.settled, seniors))
}

// chaos piles up faults of every kind, and then ends them.
func chaos(w *world) {
	w.timing = []election.Timing{
		w.timing, w.timing,
		{Heartbeat: 15 * ms, DownAfter: 45 * ms},
		{Heartbeat: 100 * ms, DownAfter: 400 * ms},
		{Heartbeat: 500 * ms, DownAfter: 1500 * ms},
	}[w.rng.IntN(5)]
	w.loss, w.delay = []float64{0, 0.01, 0.2}[w.rng.IntN(3)], w.between(ms, 30*ms)
	for _, n := range w.nodes {
		n.start()
	}
	for range 15 {
		w.wait(w.between(0, 500*ms))
		w.anyNode().suffer()
	}
	w.wait(w.between(0, time.Second))
	w.heal()
	w.loss, w.delay = 0, ms
	for _, n := range w.nodes {
		n.resume()
	}
	w.wait(6*time.Second + 6*w.timing.DownAfter) // an ignored offer is not repeated for 5 s
	w.askAgain()
	w.throughout(500*ms, all(w.settled, w.fittest))
}

func (n *node) suffer() {
	w := n.w
	switch w.rng.IntN(15) {
	case 0:
		n.powerOff()
		w.after(w.between(0, time.Second), n.start)
	case 1:
		n.kill()
	case 2:
		n.start()
	case 3:
		n.stop()
	case 4:
		n.pause()
		w.after(w.between(0, 500*ms), n.resume)
	case 5, 6:
		n.cutOff()
	case 14:
		n.plug(false)
	case 7:
		n.side = 1
		w.logf("%v is on side 1", n)
	case 8:
		to := w.anyNode()
		w.cuts[[2]*node{n, to}] = true
		w.logf("%v does not hear %v", to, n)
	case 9:
		w.heal()
	case 10:
		n.setFitness([]election.Fitness{election.Ineligible, election.Broken, election.Drained, election.Fit}[w.rng.IntN(4)])
	case 11:
		n.upgrade(w.between(0, 900*ms))
	case 12:
		if key := w.anyKey(); len(w.holders(key)) > 0 {
			_, _ = w.holders(key)[0].move(key, nil) // may be refused
		}
	case 13:
		n.set(w.anyKey(), func(l *election.Local) { l.Preference = uint8(w.rng.IntN(3)) })
	}
}

// A revision reaches the nodes one by one. It changes the timing, removes an
// address and adds another, which must disturb no address that stays.
func TestReconfiguration(t *testing.T) {
	for seed := range *runs / 5 {
		w := newWorld(seed, 2+int(seed%4), 4)
		err := w.try(func() {
			jointStart(w)
			for _, beat := range []time.Duration{600 * ms, 15 * ms, 40 * ms} {
				w.keys = w.keys[1:]
				unmoved, added := w.unmoved(), election.Key(w.rng.Uint32())
				s := election.Settings{
					Timing: election.Timing{Heartbeat: beat, DownAfter: 4 * beat},
					Nodes:  len(w.nodes), Addresses: append(slices.Clone(w.keys), added),
				}
				for _, n := range w.nodes {
					n.process.after(w.between(0, 200*ms), func() { n.process.configure(s) })
				}
				w.throughout(time.Second+5*beat, all(w.neverTwo, unmoved))
				w.keys = s.Addresses
				w.must(w.settled())
			}
		})
		if err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
	}
}

func TestChecksCatchABrokenEngine(t *testing.T) {
	eachHeartbeat := func(f func(*election.Heartbeat)) func(*election.Output) {
		return func(out *election.Output) {
			for i := range out.Sends {
				f(&out.Sends[i].Heartbeat)
			}
		}
	}
	eachClaim := func(f func(*election.Claim)) func(*election.Output) {
		return eachHeartbeat(func(hb *election.Heartbeat) {
			for i := range hb.Claims {
				f(&hb.Claims[i])
			}
		})
	}
	for _, c := range []struct {
		fault, want string
		play        func(*world)
		tamper      func(*election.Output)
	}{
		{"holders keep it secret", "two holders", staggeredStart, eachClaim(func(c *election.Claim) { c.Role = election.Standby })},
		{"nothing is relayed", "two holders", cutFromHolder, eachClaim(func(c *election.Claim) { c.Holder = 0 })},
		{"tenures are inflated", "has moved", partition, eachClaim(func(c *election.Claim) { c.Tenure = time.Hour - c.Tenure*1000 })},
		{"deafness is hidden", "clients still point", faultyHolder, eachClaim(func(c *election.Claim) { c.Deaf = false })},
		{"promises are too long", "has 0 holders", failover, eachHeartbeat(func(hb *election.Heartbeat) { hb.Interval = 400 * ms })},
		{"every answer asks back", "storm", failover, eachHeartbeat(func(hb *election.Heartbeat) { hb.Ask = true })},
		{"the timer spins", "busy loop", failover, func(out *election.Output) { out.Wake = time.Time{} }},
	} {
		t.Run(c.fault, func(t *testing.T) {
			for seed := range uint64(20) {
				w := newWorld(seed, 3, 2)
				w.tamper = c.tamper
				if err := w.try(func() { c.play(w) }); err != nil && strings.Contains(err.Error(), c.want) {
					return
				}
			}
			t.Errorf("no run failed with %q", c.want)
		})
	}
}
