package jobs

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"drover/internal/api"
	"drover/internal/phrase"
)

// expect compares the runs, each as STATE/ATTEMPTS, and the codes of the warnings.
func (w *world) expect(runs, warnings string) {
	w.t.Helper()
	sight := Sight{Name: "dump", Job: &w.job, Record: w.record, Now: w.now(w.nodes[0]), Quorum: w.quorum()}
	_, warned := sight.Describe()
	got := strings.Join(phrase.Each(sight.Runs(), func(r api.JobRun) string { return fmt.Sprint(r.State, "/", r.Attempt+r.Missed) }), " ")
	codes := strings.Join(phrase.Each(warned, func(w api.Warning) string { return w.Code.String() }), " ")
	if got != runs || codes != warnings {
		w.t.Fatalf("at %s the runs are %q with %q; want %q with %q\n%+v", w.age, got, codes, runs, warnings, w.events)
	}
}

func (w *world) takes(d time.Duration, status int) {
	w.program = func() (time.Duration, int) { return d, status }
}

func TestARetryGoesToAnotherNodeAndASuccessEndsTheWarning(t *testing.T) {
	w := newWorld(t, 1, `schedule: "* * * * *", retries: 1`)
	w.takes(time.Second, 1)
	w.pass(90 * time.Second)
	w.expect("failed/2", "job-failed")
	if starts := w.starts["1m0s false"]; starts[0].run.Node == starts[1].run.Node || starts[1].run.Started.Sub(starts[0].run.Started) < 6*time.Second {
		t.Errorf("%+v was retried as %+v", starts[0].run, starts[1].run)
	}
	w.takes(time.Second, 0)
	w.pass(time.Minute)
	w.expect("failed/2 succeeded/1", "")
}

func TestALostRunIsNotRetriedAndItsNodeCorrectsTheHistory(t *testing.T) {
	w := newWorld(t, 1, `schedule: "*/5 * * * *", retries: 3`)
	n := w.running()
	n.cut = true
	w.pass(time.Minute)
	w.expect("running/1", "")
	w.pass(time.Minute)
	w.expect("lost/1", "job-failed")
	n.cut = false
	w.pass(time.Second)
	w.expect("succeeded/1", "")
}

func TestARunStartsLateAfterAShortOutageAndIsMissedAfterALongOne(t *testing.T) {
	w := newWorld(t, 1, `schedule: "10,40 * * * *"`)
	for _, outage := range []time.Duration{15 * time.Minute, 40 * time.Minute} {
		w.pass(time.Second)
		w.powerOff(w.nodes[0])
		w.powerOff(w.nodes[1])
		w.pass(outage)
		w.mend()
		w.pass(5 * time.Second)
	}
	w.expect("succeeded/1 missed/1", "job-missed")
}

func TestARunOutlivesAKeeperAndARestore(t *testing.T) {
	w := newWorld(t, 1, `schedule: "*/5 * * * *"`)
	w.pass(time.Minute)
	snapshot := w.record
	w.pass(5 * time.Minute)
	w.takes(3*time.Minute, 0)
	n := w.running()
	n.agent = nil
	w.pass(30 * time.Second)
	w.boot(n)
	w.pass(time.Second)
	w.restore(snapshot)
	w.pass(3 * time.Minute)
	w.expect("succeeded/1 succeeded/1", "")
}

func TestDrainedNodesStartNothing(t *testing.T) {
	w := newWorld(t, 1, `schedule: "@every 5s"`)
	for _, n := range w.nodes {
		n.drained = true
	}
	w.pass(21 * time.Second)
	w.expect("missed/3", "job-missed")
}

func TestClocksThatAllJumpStartNothingTwiceAndDoNotSilenceTheJob(t *testing.T) {
	w := newWorld(t, 1, `schedule: "* * * * *"`)
	w.pass(150 * time.Second)
	w.jump(-2 * time.Minute)
	w.pass(10 * time.Second)
	w.expect("succeeded/1 succeeded/1", "job-blocked")
	w.jump(2*time.Minute + 2*time.Hour)
	w.pass(10 * time.Second)
	w.jump(-2 * time.Hour)
	w.pass(time.Minute)
	w.expect("succeeded/1 succeeded/1 missed/119 succeeded/1 succeeded/1", "job-missed")
	w.jump(2*time.Hour - 75*time.Second) // to just before the run that started early
	w.pass(2 * time.Minute)
	if !slices.ContainsFunc(w.record.History, func(run Run) bool { return strings.Contains(run.Reason, "have been ahead") }) {
		t.Errorf("the history is %+v", w.record.History)
	}
}

func TestAYearsOutageOfAFrequentJobIsQuicklyOver(t *testing.T) {
	w := newWorld(t, 1, `schedule: "@every 3s"`)
	w.pass(time.Second)
	w.jump(365 * 24 * time.Hour)
	w.pass(10 * time.Second)
	w.recovered()
}

func TestANodeThatCannotStartARunPassesItOn(t *testing.T) {
	w := newWorld(t, 1, `schedule: "@every 10s"`)
	w.nodes[0].broken = true
	w.pass(95 * time.Second)
	w.expect(strings.TrimSpace(strings.Repeat("succeeded/1 ", 9)), "")
	if len(w.events) == 0 {
		t.Error("no run came to the broken node")
	}
	w.nodes[1].broken, w.nodes[2].broken = true, true
	w.pass(10 * time.Second)
	w.expect(strings.Repeat("succeeded/1 ", 9)+"failed/1", "job-failed")
}

func TestANodeThatCannotSetTheLimitsRunsOnlyWhatNoOtherTakes(t *testing.T) {
	w := newWorld(t, 1, `schedule: "@every 5s"`)
	w.nodes[0].unenforced = "no memory limit"
	w.pass(time.Minute - time.Second)
	w.nodes[1].drained, w.nodes[2].drained = true, true
	w.pass(5 * time.Second)
	for i, run := range w.record.History {
		if last := i == 11; (run.Node == "n1") != last || (run.Warning != "") != last || len(w.record.History) != 12 {
			t.Errorf("run %d of %d is %+v", i+1, len(w.record.History), run)
		}
	}
}

func TestARunThatNoNodeRemembersDoesNotStartAgainAfterARestore(t *testing.T) {
	w := newWorld(t, 1, `schedule: "*/5 * * * *"`)
	w.pass(time.Minute)
	snapshot := w.record
	w.pass(5 * time.Minute)
	w.restore(snapshot)
	for _, n := range w.nodes {
		w.boot(n)
	}
	w.pass(5 * time.Minute)
	w.expect("missed/1 succeeded/1", "job-missed")
}
