package election_test

import (
	"fmt"
	"time"

	"drover/internal/election"
)

// node is a model machine, and what an operator or a fault can do to it.
type node struct {
	w       *world
	id      election.NodeID
	name    string
	process *process
	local   map[election.Key]election.Local
	kernel  map[election.Key]election.Role
	muted   map[election.Key]bool // the kernel has it, but does not answer ARP
	acquire time.Duration         // added to the time it takes to become the holder
	drain   time.Duration         // how long its connections last after a move

	side                   int // of a partition
	deaf, mute, firewalled bool
	unplugged              bool // it is deaf and mute, and knows of it

	faults

	changes                                   []election.Change
	announced, packets, bytes, steps, reviews int
}

func newNode(w *world, i int) *node {
	n := &node{
		w: w, id: election.NodeID(w.rng.Uint64() | 1), name: fmt.Sprint("n", i+1), drain: 500 * ms,
		local: map[election.Key]election.Local{}, kernel: map[election.Key]election.Role{}, muted: map[election.Key]bool{},
	}
	for _, key := range w.keys {
		n.local[key] = election.Local{
			Fitness: election.Fit, Patience: time.Second, Via: election.Via{MAC: [6]byte{2, 5: byte(i)}},
		}
	}
	return n
}

// answers reports whether the node's kernel answers ARP for an address.
func (n *node) answers(key election.Key) bool {
	return n.kernel[key] == election.Holding && !n.muted[key] && !n.unplugged
}

func (n *node) running() bool { return n.process != nil && !n.process.paused }

func (n *node) start() {
	if n.process == nil {
		n.w.logf("%s starts", n.name)
		clear(n.kernel)
		n.launch(nil)
	}
}

func (n *node) powerOff() {
	n.w.logf("%s loses power", n.name)
	n.process = nil
	clear(n.kernel)
}

func (n *node) kill() {
	n.w.logf("%s is killed", n.name)
	n.process = nil
	n.expire()
}

// expire lets the addresses' kernel lifetime run out, unless it is renewed.
func (n *node) expire() {
	steps := n.steps
	n.w.after(time.Second, func() {
		if n.steps == steps {
			clear(n.kernel)
		}
	})
}

func (n *node) pause() {
	if n.running() {
		n.w.logf("%s is paused", n.name)
		n.process.paused = true
		n.expire()
	}
}

func (n *node) resume() {
	p := n.process
	if p == nil || !p.paused {
		return
	}
	n.w.logf("%s resumes", n.name)
	backlog := p.backlog
	p.paused, p.backlog = false, nil
	if n.w.rng.IntN(2) == 0 {
		p.do(func() {}) // the timer beats the socket
	}
	for _, f := range backlog {
		p.do(f)
	}
	p.do(p.repair)
}

// plug gives the node a carrier, or takes it away. The kernel acts before the election knows.
func (n *node) plug(in bool) {
	n.w.logf("%s has a carrier: %v", n.name, in)
	n.unplugged, n.deaf, n.mute = !in, !in, !in
	n.w.audit()
	if p := n.process; p != nil {
		p.after(n.w.between(0, 5*ms), p.publish)
	}
}

// stop is SIGTERM.
func (n *node) stop() {
	if p := n.process; p != nil {
		n.w.logf("%s is told to stop", n.name)
		p.do(func() { p.stopping = true; p.publish() })
	}
}

// upgrade re-executes the keeper, which takes the given time.
func (n *node) upgrade(gap time.Duration) {
	if !n.running() || n.process.stopping {
		return
	}
	w, old := n.w, n.process
	w.logf("%s upgrades, which takes %v", n.name, gap)
	old.do(func() { old.engine.Hold(w.now().Add(3 * time.Second)) })
	w.after(2*w.timing.Heartbeat+ms, func() {
		if n.process != old {
			return
		}
		held := old.engine.Tenures(w.now())
		n.process = nil
		w.after(gap, func() {
			if n.process == nil {
				n.launch(held)
			}
		})
	})
}

func (n *node) set(key election.Key, change func(*election.Local)) {
	l := n.local[key]
	change(&l)
	n.local[key] = l
	n.w.logf("%s has fitness %d and preference %d for %s", n.name, l.Fitness, l.Preference, n.w.name(key))
	if p := n.process; p != nil {
		p.do(p.publish)
	}
}

func (n *node) setFitness(f election.Fitness) {
	for _, key := range n.w.keys {
		n.set(key, func(l *election.Local) { l.Fitness = f })
	}
}

// move asks a running node to hand an address over; to may be nil.
func (n *node) move(key election.Key, to *node) (heir *node, err error) {
	var id election.NodeID
	if to != nil {
		id = to.id
	}
	p := n.process
	p.do(func() { id, err = p.engine.Move(n.w.now(), key, id) })
	n.w.logf("%s is asked to move %s: %v", n.name, n.w.name(key), err)
	return n.w.byID(id), err
}
