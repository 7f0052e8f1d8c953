package election_test

import (
	"fmt"
	"testing"
	"time"

	"drover/internal/election"
)

// cost is what a node does in a second, on average.
type cost struct{ packets, bytes, steps, reviews int }

func (w *world) measure(d time.Duration) (c cost) {
	for _, n := range w.nodes {
		n.packets, n.bytes, n.steps, n.reviews = 0, 0, 0, 0
	}
	w.wait(d)
	per := func(total int) int { return int(float64(total) / d.Seconds() / float64(len(w.nodes))) }
	for _, n := range w.nodes {
		c = cost{c.packets + n.packets, c.bytes + n.bytes, c.steps + n.steps, c.reviews + n.reviews}
	}
	return cost{per(c.packets), per(c.bytes), per(c.steps), per(c.reviews)}
}

func atMost(what string, got, limit int) error {
	if got > limit {
		return fmt.Errorf("%d %s a node and second, want at most %d", got, what, limit)
	}
	return nil
}

func TestTraffic(t *testing.T) {
	for _, c := range []struct{ nodes, addresses, packets int }{
		{3, 1, 55}, {3, 100, 55}, {30, 1, 50}, {30, 100, 100},
	} {
		if uint64(c.nodes*c.addresses) > 20**runs {
			t.Logf("%+v is skipped with so few runs", c)
			continue
		}
		w := newWorld(1, c.nodes, c.addresses)
		err := w.try(func() {
			jointStart(w)
			w.loss = 0.01
			w.always = append(w.always, w.neverTwo)
			idle := w.measure(2 * time.Second)
			w.anyHolder().powerOff()
			w.after(w.timing.DownAfter+25*ms, func() { w.must(all(w.settled, w.even)()) })
			failing := w.measure(time.Second)
			t.Logf("%d nodes, %d addresses: idle %+v, in a failover %+v", c.nodes, c.addresses, idle, failing)
			w.must(atMost("packets", idle.packets, c.packets))
			w.must(atMost("bytes", idle.bytes, c.packets*(80+2*c.nodes)))
			w.must(atMost("reviews", idle.reviews, 20))
			w.must(atMost("packets in a failover", failing.packets, 2*c.packets))
		})
		if err != nil {
			t.Errorf("%+v: %.300v", c, err)
		}
	}
}

// A state that may last for days must cost no more than an ordinary one.
func TestLastingTroubleIsCheap(t *testing.T) {
	for name, trouble := range map[string]func(*world){
		"a stranger has the address": func(w *world) { w.strange[w.keys[0]] = true },
		"a node is firewalled":       func(w *world) { w.after(2*time.Second, func() { w.nodes[0].firewalled = true }) },
		"a node is deaf":             func(w *world) { w.after(2*time.Second, func() { w.nodes[0].deaf = true }) },
		"no node is eligible": func(w *world) {
			for _, n := range w.nodes {
				n.setFitness(election.Ineligible)
			}
		},
		"a stranger has one address, and no node is eligible for another": func(w *world) {
			w.strange[w.keys[0]] = true
			for _, n := range w.nodes {
				n.set(w.keys[1], func(l *election.Local) { l.Fitness = election.Ineligible })
			}
		},
	} {
		w := newWorld(1, 3, 3)
		err := w.try(func() {
			trouble(w)
			for _, n := range w.nodes {
				n.start()
			}
			w.wait(5 * time.Second)
			c := w.measure(2 * time.Second)
			w.must(atMost("packets", c.packets, 55))
			w.must(atMost("reviews", c.reviews, 30))
		})
		if err != nil {
			t.Errorf("%s: %.200v", name, err)
		}
	}
}
