package jobs

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"drover/internal/api"
	"drover/internal/config"
	"drover/internal/notice"
)

const beat = 250 * time.Millisecond

var epoch = time.Date(2027, 1, 2, 0, 0, 0, 0, time.UTC)

// A world is a store, three nodes and one job. It fails the test if an attempt starts
// twice, beside another, or after one that may have done its work.
type world struct {
	t      *testing.T
	random *rand.Rand
	job    config.Job
	age    time.Duration
	nodes  []*node
	// program says how long an attempt takes and with what it exits.
	program func() (time.Duration, int)
	// flaky is the chance in 100 that a write is slow, and that its answer is lost.
	flaky int

	record     Record
	index      int64
	version    int64
	generation int

	starts map[string][]*attempt // by run
	events notice.Events
}

type node struct {
	name         string
	agent        *Agent // nil: no keeper runs
	cut, drained bool
	broken       bool // nothing starts on it
	unenforced   string
	skew         time.Duration
	era          string
	eraSince     time.Duration
	attempts     map[int64]*attempt // on its disk
	writing      func()             // a write that is on its way
}

type attempt struct {
	run         Run
	until, ends time.Duration
	status      int
	outcome     *Outcome
}

func newWorld(t *testing.T, seed uint64, keys string) *world {
	cfg, err := config.Parse(config.Bundle{Main: []byte("cluster: lab\nnodes: 3\nsecret_file: s\njobs: {dump: {command: x, " + keys + "}}")}, "/")
	if err != nil {
		t.Fatal(err)
	}
	w := &world{t: t, random: rand.New(rand.NewPCG(seed, 0)), job: cfg.Jobs[0], generation: 1, starts: map[string][]*attempt{}}
	w.program = func() (time.Duration, int) { return time.Second, 0 }
	for i := range 3 {
		w.nodes = append(w.nodes, &node{name: fmt.Sprint("n", i+1), attempts: map[int64]*attempt{}})
		w.boot(w.nodes[i])
	}
	return w
}

func (w *world) era() string { return fmt.Sprint(w.generation) }

func (w *world) boot(n *node) {
	n.agent, n.era, n.writing = &Agent{Keeper: fmt.Sprint(w.random.Uint64())}, "", nil
}

func (w *world) powerOff(n *node) {
	n.agent = nil
	for _, a := range n.attempts {
		if a.outcome == nil {
			a.outcome = &Outcome{Unknown: true, Reason: "power"}
		}
	}
}

func (w *world) restore(snapshot Record) {
	w.record, w.generation, w.index = snapshot, w.generation+1, w.index+1e9
	w.version = w.index
}

func (w *world) quorum() bool {
	return len(slices.DeleteFunc(slices.Clone(w.nodes), func(n *node) bool { return n.agent == nil || n.cut })) >= 2
}

func (w *world) now(n *node) time.Time {
	var readings []Reading
	for _, other := range w.nodes {
		if other != n {
			readings = append(readings, Reading{epoch.Add(w.age + other.skew), w.age})
		}
	}
	return Agree(epoch.Add(w.age+n.skew), w.age, readings)
}

func (w *world) pass(d time.Duration) {
	for end := w.age + d; w.age < end; {
		w.age += beat
		for _, n := range w.nodes {
			w.guard(n)
		}
		for _, i := range w.random.Perm(len(w.nodes)) {
			w.keep(w.nodes[i])
		}
	}
}

// guard lets an attempt run to the very end of its lease.
func (w *world) guard(n *node) {
	for _, a := range n.attempts {
		switch {
		case a.outcome != nil:
		case w.age >= a.ends:
			a.outcome = &Outcome{Status: &a.status, Reason: "exited"}
		case w.age >= a.until:
			a.outcome = &Outcome{Reason: "no lease"}
		}
	}
}

func (w *world) keep(n *node) {
	switch write := n.writing; {
	case n.agent == nil:
		return
	case n.cut || !w.quorum():
		n.agent.Pause()
		return
	case write != nil:
		if w.random.IntN(8) == 0 {
			n.writing = nil
			write()
		}
		return
	case n.era != w.era():
		n.era, n.eraSince = w.era(), w.age
	}
	v := View{
		Name: "dump", Job: &w.job, Record: w.record, Index: w.index, Era: n.era, EraAge: w.age - n.eraSince, Restored: w.generation > 1,
		Now: w.now(n), Uptime: w.age, Node: n.name, Able: !n.drained, Unenforced: n.unenforced, Candidates: []string{"n1", "n2", "n3"}, Held: map[int64]*Outcome{},
	}
	for fence, a := range n.attempts {
		v.Held[fence] = a.outcome
	}
	d, version := n.agent.Decide(v), w.version
	if d.Next == nil {
		for fence, a := range n.attempts {
			if v.Done(fence) {
				delete(n.attempts, fence)
			} else if v.Unwanted(fence) && a.outcome == nil {
				a.outcome = &Outcome{Reason: "cancelled"}
			}
		}
		return
	}
	write := func() {
		if version != w.version {
			return
		}
		w.write(*d.Next)
		w.events = append(w.events, d.Events...)
		if w.random.IntN(100) < w.flaky {
			return
		}
		v.Able = !n.drained
		if grant, granted := n.agent.Written(v, d); granted {
			w.take(n, grant)
		}
	}
	if w.random.IntN(100) < w.flaky {
		n.writing = write
	} else {
		write()
	}
}

func (w *world) write(r Record) {
	w.index++
	w.record, w.version = r, w.index
}

func nameOf(run api.JobRun) string { return fmt.Sprint(run.Due.Sub(epoch), " ", run.Manual) }

func (w *world) take(n *node, grant Grant) {
	run := grant.Run
	if a := n.attempts[run.Claim.Fence]; a != nil {
		a.until = grant.Until
		return
	}
	a := &attempt{run: run, until: grant.Until}
	if w.age >= a.until || n.broken || grant.Declined {
		a.outcome, n.attempts[run.Claim.Fence] = &Outcome{Unstarted: true, Reason: "cannot start"}, a
		return
	}
	for _, other := range w.nodes {
		for _, b := range other.attempts {
			if b.outcome == nil {
				w.t.Fatalf("at %s, %+v starts beside %+v", w.age, run, b.run)
			}
		}
	}
	for _, b := range w.starts[nameOf(run.JobRun)] {
		if b.run.Attempt >= run.Attempt || b.outcome.Unknown || b.outcome.Status != nil && b.status == 0 {
			w.t.Fatalf("at %s, %+v starts after %+v, which ended as %+v", w.age, run, b.run, b.outcome)
		}
	}
	if n.drained || run.Attempt > w.job.Retries+1 {
		w.t.Fatalf("at %s, %+v starts on %+v", w.age, run, n)
	}
	takes, status := w.program()
	a.ends, a.status = w.age+takes, status
	n.attempts[run.Claim.Fence], w.starts[nameOf(run.JobRun)] = a, append(w.starts[nameOf(run.JobRun)], a)
}

func (w *world) ask() {
	if next, _, err := w.record.Ask("dump", fmt.Sprint(w.age), w.era(), epoch.Add(w.age)); err == nil && w.quorum() {
		w.write(next.Numbered(w.index))
	}
}

// running returns the node on which an attempt runs.
func (w *world) running() *node {
	for range 10_000 {
		for _, n := range w.nodes {
			for _, a := range n.attempts {
				if a.outcome == nil {
					return n
				}
			}
		}
		w.pass(beat)
	}
	w.t.Fatal("nothing starts")
	return nil
}
