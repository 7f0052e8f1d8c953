package election_test

import (
	"testing"
	"time"
)

func TestLargeClusters(t *testing.T) {
	for _, s := range append(scenarios(), scenario{name: "strain", play: strainedMachine}) {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			for seed := *first; seed < *first+s.share(*runs/25); seed++ {
				w := newWorld(seed, 8+int(seed%4), []int{1, 6, 20}[seed%3])
				if err := w.try(func() { s.play(w) }); err != nil {
					t.Fatalf("go test -run %s -seed %d -runs 25 (%d nodes, %+v)\n%v", t.Name(), seed, len(w.nodes), w.timing, err)
				}
			}
		})
	}
}

// strainedMachine runs all nodes on one host, which keeps each from its cores ever longer.
func strainedMachine(w *world) {
	jointStart(w)
	unmoved := w.unmoved()
	for pause := w.timing.DownAfter * 2 / 3; pause < 400*ms; pause += pause / 4 {
		for _, n := range w.nodes {
			begins := w.between(0, pause)
			w.after(begins, n.pause)
			w.after(begins+pause, n.resume)
		}
		w.throughout(2*pause+ms, unmoved)
	}
	w.throughout(7*time.Second, unmoved)
	w.anyHolder().powerOff()
	w.within(w.timing.DownAfter+15*ms, w.settled)
}
