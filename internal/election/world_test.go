package election_test

import (
	"container/heap"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"drover/internal/election"
)

const ms = time.Millisecond

// world is a discrete-event model of one link: nodes that run the real engine
// and codec, the network between them, and a client on each side of it.
type world struct {
	rng     *rand.Rand
	timing  election.Timing
	nodes   []*node
	keys    []election.Key
	elapsed time.Duration
	events  agenda
	serial  int

	loss        float64
	delay       time.Duration     // each packet takes between a tenth of this and all
	cuts        map[[2]*node]bool // heartbeats from the first to the second are dropped
	strange     map[election.Key]bool
	deserted    bool // no other host answers a node that solicits traffic
	gateway     bool // the link has one
	gatewayDown bool
	// caches are the clients' ARP caches. They follow announcements and never
	// ask again, which is the worst that a client can do.
	caches [2]map[election.Key]*node
	moves  int     // how often the first client has been drawn to another node
	unseen [2]bool // a partition healed with no node on that side

	// always holds the invariants that are checked whenever a kernel changes.
	always  []func() error
	tamper  func(*election.Output) // breaks the engine, to test the checks
	history []string
}

// violation ends a run. It is raised by panic, as it may arise in any event.
type violation string

func newWorld(seed uint64, nodes, addresses int) *world {
	w := &world{
		rng:     rand.New(rand.NewPCG(seed, 0)),
		timing:  election.Timing{Heartbeat: 40 * ms, DownAfter: 150 * ms},
		delay:   ms,
		cuts:    map[[2]*node]bool{},
		strange: map[election.Key]bool{},
		caches:  [2]map[election.Key]*node{{}, {}},
	}
	for range addresses {
		w.keys = append(w.keys, election.Key(w.rng.Uint32()))
	}
	for i := range nodes {
		w.nodes = append(w.nodes, newNode(w, i))
	}
	return w
}

// try runs f and returns the violation that it met, with the history.
func (w *world) try(f func()) (err error) {
	defer func() {
		switch v := recover().(type) {
		case nil:
		case violation:
			err = fmt.Errorf("at %v: %s\n%s", w.elapsed, v, strings.Join(w.history, "\n"))
		default:
			panic(v)
		}
	}()
	f()
	return nil
}

func (w *world) must(err error) {
	if err != nil {
		panic(violation(err.Error()))
	}
}

func (w *world) logf(format string, args ...any) {
	w.history = append(w.history, fmt.Sprintf("%10.4f ", w.elapsed.Seconds())+fmt.Sprintf(format, args...))
}

func (w *world) now() time.Time { return time.Unix(1e9, 0).Add(w.elapsed) }

func (w *world) between(low, high time.Duration) time.Duration {
	return low + time.Duration(w.rng.Int64N(int64(high-low)+1))
}

func (w *world) name(key election.Key) string { return fmt.Sprint("#", slices.Index(w.keys, key)) }

func (w *world) byID(id election.NodeID) *node {
	for _, n := range w.nodes {
		if n.id == id {
			return n
		}
	}
	return nil
}

func (w *world) after(d time.Duration, f func()) {
	w.serial++
	heap.Push(&w.events, &event{w.elapsed + d, w.serial, f})
}

func (w *world) wait(d time.Duration) {
	end := w.elapsed + d
	for len(w.events) > 0 && w.events[0].at <= end {
		e := heap.Pop(&w.events).(*event)
		w.elapsed = e.at
		e.run()
	}
	w.elapsed = end
}

// within waits for a condition, which must come true in the given time.
func (w *world) within(d time.Duration, check func() error) {
	for end := w.elapsed + d; check() != nil && w.elapsed < end; {
		w.wait(min(max(ms, d/100), end-w.elapsed))
	}
	if err := check(); err != nil {
		w.must(fmt.Errorf("after %v: %w", d, err))
	}
}

// throughout waits while a condition must stay true.
func (w *world) throughout(d time.Duration, check func() error) {
	w.always = append(w.always, check)
	w.must(check())
	w.wait(d)
	w.must(check())
	w.always = w.always[:len(w.always)-1]
}

func (w *world) audit() {
	for _, check := range w.always {
		w.must(check())
	}
}

// linked reports whether frames get from one node to another.
func linked(from, to *node) bool { return from.side == to.side && !from.mute && !to.deaf }

func (w *world) transmit(from, to *node, packet []byte) {
	from.packets++
	from.bytes += len(packet)
	if !linked(from, to) || to.firewalled || w.cuts[[2]*node{from, to}] || w.rng.Float64() < w.loss {
		return
	}
	w.after(w.between(w.delay/10, w.delay), func() {
		if p := to.process; p != nil {
			p.do(func() { p.receive(from, packet) })
		}
	})
}

func (w *world) partitioned() bool {
	return slices.ContainsFunc(w.nodes, func(n *node) bool { return n.side != 0 })
}

func (w *world) announce(n *node, key election.Key) {
	n.announced++
	for side, cache := range w.caches {
		reached := !n.mute && !n.linkDead && (side == n.side || !w.partitioned())
		if reached && cache[key] != n {
			w.logf("%s draws client %d to %s", n.name, side, w.name(key))
			cache[key] = n
			w.moves += 1 - side
			w.audit()
		}
	}
}

// askAgain renews the cache entries that no living node can know to be wrong:
// those of the dead, and all after a partition that left a side without nodes.
// On a real link the keeper's periodic announcements do this.
func (w *world) askAgain() {
	for side, cache := range w.caches {
		for _, key := range w.keys {
			n, holders := cache[key], w.holders(key)
			if len(holders) > 0 && (w.unseen[side] || n == nil || n.process == nil) {
				cache[key] = holders[0]
			}
		}
	}
}

// probe is what a node learns by asking the link for an address.
func (w *world) probe(n *node, key election.Key) election.Use {
	if w.strange[key] && !n.deaf && !n.mute {
		return election.ByStranger
	}
	for _, other := range w.nodes {
		if other != n && other.answers(key) && linked(n, other) && linked(other, n) && !n.linkDead && !other.linkDead && !n.missesPeers {
			return election.ByMember
		}
	}
	return election.Free
}

func (w *world) heal() {
	w.logf("the network heals")
	if w.partitioned() {
		for side := range w.unseen {
			w.unseen[side] = w.unseen[side] || !slices.ContainsFunc(w.nodes, func(n *node) bool { return n.side == side && n.process != nil })
		}
	}
	clear(w.cuts)
	for _, n := range w.nodes {
		n.side, n.deaf, n.mute, n.firewalled = 0, false, false, false
		n.linkDead, n.gatewayLost = false, false
		if n.unplugged {
			n.plug(true)
		}
	}
}

type event struct {
	at     time.Duration
	serial int
	run    func()
}

type agenda []*event

func (a agenda) Len() int      { return len(a) }
func (a agenda) Swap(i, j int) { a[i], a[j] = a[j], a[i] }
func (a *agenda) Push(e any)   { *a = append(*a, e.(*event)) }

func (a agenda) Less(i, j int) bool {
	return a[i].at < a[j].at || a[i].at == a[j].at && a[i].serial < a[j].serial
}

func (a *agenda) Pop() any {
	e := (*a)[len(*a)-1]
	*a = (*a)[:len(*a)-1]
	return e
}
