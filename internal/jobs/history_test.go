package jobs

import (
	"flag"
	"fmt"
	"testing"
	"time"

	"drover/internal/api"
)

var histories = flag.Int("histories", 60, "how many seeded histories of each kind to play")

// misbehave deals faults. With upheavals, they include restores and clocks that all jump.
func (w *world) misbehave(upheavals bool) {
	w.flaky = 10
	w.program = func() (time.Duration, int) {
		return []time.Duration{beat, time.Second, 2 * time.Second, 25 * time.Second}[w.random.IntN(4)], w.random.IntN(3) / 2
	}
	snapshots := []Record{{}}
	for range 40 {
		n := w.nodes[w.random.IntN(3)]
		switch fault := w.random.IntN(14); {
		case fault == 0:
			w.powerOff(n)
		case fault == 1:
			n.agent = nil
		case fault == 2:
			n.cut = true
		case fault == 3:
			w.boot(n)
		case fault == 4:
			w.ask()
		case fault == 5:
			w.nodes[0].skew = time.Duration(w.random.Int64N(200)-100) * 24 * time.Hour
		case fault == 6 && upheavals:
			w.restore(snapshots[w.random.IntN(len(snapshots))])
			w.forget()
		case fault == 7 && upheavals && w.generation == 1:
			w.jump(time.Duration(w.random.IntN(30)) * time.Second)
		case fault == 8:
			n.broken = true
		case fault == 9:
			n.drained = true
		case fault > 9:
			w.mend()
		}
		w.pass(time.Duration(w.random.IntN(40)) * beat)
		snapshots = append(snapshots[max(0, len(snapshots)-3):], w.record)
	}
	w.flaky = 0
	w.program = func() (time.Duration, int) { return time.Second, 0 }
	w.mend()
	w.pass(2 * time.Minute)
}

// forget may keep the nodes from putting back what they have seen.
func (w *world) forget() {
	switch w.random.IntN(3) {
	case 0:
		for _, n := range w.nodes {
			w.boot(n)
		}
	case 1:
		w.ask() // the restored record is then the newest
	}
}

func (w *world) jump(by time.Duration) {
	for _, n := range w.nodes {
		n.skew += by
	}
}

func (w *world) mend() {
	for _, n := range w.nodes {
		n.cut, n.broken, n.drained = false, false, false
		if n.agent == nil {
			w.boot(n)
		}
	}
}

// recovered fails unless the job runs again, and no node still holds an old attempt.
func (w *world) recovered() {
	if since := w.now(w.nodes[0]).Sub(w.record.Succeeded); since > 5*time.Second {
		w.t.Errorf("the last success was %s ago: %+v", since, w.record.Current)
	}
	for _, n := range w.nodes {
		if len(n.attempts) > 1 {
			w.t.Errorf("%s holds %d attempts", n.name, len(n.attempts))
		}
	}
}

// audit holds the history to what has happened.
func (w *world) audit(from time.Time) {
	told := map[time.Time]int{}
	for _, run := range w.record.all() {
		starts := w.starts[nameOf(run.JobRun)]
		worked := len(starts) > 0 && starts[len(starts)-1].outcome != nil && starts[len(starts)-1].outcome.Status != nil && starts[len(starts)-1].status == 0
		if run.State != api.RunRunning && worked != (run.State == api.RunSucceeded) {
			w.t.Errorf("%+v is in the history, and had the attempts %+v", run, starts)
		}
		for i := range max(1, run.Missed) {
			run.Due = run.Due.Add(time.Duration(min(i, 1)) * 3 * time.Second)
			if run.State == api.RunMissed && len(w.starts[nameOf(run.JobRun)]) > 0 {
				w.t.Errorf("%+v has started", run)
			}
			if !run.Manual {
				told[run.Due]++
			}
		}
	}
	for due := w.job.Schedule.Next(from); !due.After(w.record.Through); due = w.job.Schedule.Next(due) {
		if told[due] != 1 {
			w.t.Errorf("the run due at %s is in the history %d times", due, told[due])
		}
	}
}

const often = `schedule: "@every 3s", retries: 2, retry_after: 1s`

func TestEachRunStartsOnceOrIsReportedAsMissed(t *testing.T) {
	for seed := range uint64(*histories) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			w := newWorld(t, seed, often)
			w.job.History = 1000
			w.pass(beat)
			w.misbehave(false)
			w.recovered()
			w.audit(epoch.Add(beat))
		})
	}
}

func TestNoRunStartsTwiceAcrossRestores(t *testing.T) {
	for seed := range uint64(*histories) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			w := newWorld(t, seed, often+", history: 3")
			w.misbehave(true)
			w.recovered()
			if len(w.record.History) > 6 {
				t.Errorf("the history has %d runs", len(w.record.History))
			}
		})
	}
}
