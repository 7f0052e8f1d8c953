package e2e

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"drover/internal/api"
)

var jobFaults = flag.Int("job-faults", 2, "how many power cuts and partitions a job is put through")

const jobEvery = 2 * time.Second

// ledgerJob notes all that it does. The run that finds the file "hold" takes it, ignores
// SIGTERM, and goes on until "held" is removed.
const ledgerJob = `jobs:
  tick:
    schedule: "@every 2s"
    lost_after: 10s
    history: 100
    user: root
    command:
      - /bin/sh
      - -c
      - |
        cd $DIR
        note() { echo ${DUE} ${ATTEMPT} ${NODE} $1 >>ledger; }
        note start
        if mv hold held 2>/dev/null; then
          trap '' TERM
          while test -e held; do note holds; sleep 0.2; done
        fi
        sleep 0.3
        note end
`

// entry is a line of the ledger.
type entry struct{ due, attempt, node, what string }

func (h *herd) ledger() (entries []entry) {
	for line := range strings.Lines(h.read("ledger")) {
		var e entry
		if _, err := fmt.Sscanln(line, &e.due, &e.attempt, &e.node, &e.what); err == nil {
			entries = append(entries, e)
		}
	}
	return entries
}

// awaitEntry waits for the job to note something.
func (h *herd) awaitEntry(what string) (found entry) {
	h.t.Helper()
	known := len(h.ledger())
	for deadline := time.Now().Add(servicePatience); time.Now().Before(deadline); time.Sleep(100 * time.Millisecond) {
		fresh := h.ledger()[known:]
		if i := slices.IndexFunc(fresh, func(e entry) bool { return e.what == what }); i >= 0 {
			return fresh[i]
		}
	}
	h.t.Fatalf("no run %ss: %+v", what, h.nodes[0].runs("tick"))
	return found
}

// holdRun returns the node of a run that goes on until release is called.
func (h *herd) holdRun() (n *node, release func()) {
	h.t.Helper()
	h.write("hold", "")
	return h.named(h.awaitEntry("holds").node), func() { must(h.t, os.Remove(filepath.Join(h.Dir(), "held"))) }
}

func (n *node) boot() {
	n.PowerOn()
	n.start()
}

func (h *herd) isolate(n *node) { h.Partition(hostsOf(n), hostsOf(h.except(n)...)) }

// dealJobFault returns once the fault is over.
func (h *herd) dealJobFault(number int, random *rand.Rand) string {
	time.Sleep(time.Duration(random.Int64N(int64(jobEvery))))
	victim := h.nodes[random.IntN(3)]
	switch number % 6 {
	case 0:
		n, release := h.holdRun()
		h.isolate(n)
		h.awaitEntry("start")
		release()
		h.Heal()
		return n.Name + " was cut off during a run"
	case 1:
		n, release := h.holdRun()
		n.PowerOff()
		n.boot()
		h.awaitEntry("start")
		release()
		return n.Name + " lost power during a run, and came back at once"
	case 2:
		h.isolate(victim)
		h.Partition(hostsOf(h.except(victim)[0]), hostsOf(h.except(victim)[1]))
		time.Sleep(3 * jobEvery)
		h.Heal()
		return "every node was cut off"
	case 3:
		n, release := h.holdRun()
		n.PowerOff()
		h.awaitEntry("start")
		release()
		n.boot()
		return n.Name + " lost power during a run, and stayed off"
	case 4:
		h.isolate(victim)
		time.Sleep(3 * jobEvery)
		h.Heal()
		return victim.Name + " was cut off"
	}
	for _, n := range h.nodes {
		n.PowerOff()
	}
	time.Sleep(2 * jobEvery)
	for _, n := range h.nodes {
		n.boot()
	}
	return "every node lost power"
}

func TestJobThroughPowerCutsAndPartitions(t *testing.T) {
	h := scheduling(t, ledgerJob)
	random, history := rand.New(rand.NewPCG(1, 1)), map[time.Time]api.JobRun{}
	collect := func() {
		for _, run := range h.nodes[0].runs("tick") {
			history[run.Due] = run
		}
	}
	h.awaitEntry("end")
	for number := range *jobFaults {
		t.Logf("fault %d: %s", number+1, h.dealJobFault(number, random))
		h.awaitWholeStore()
		h.awaitEntry("end")
		collect()
	}
	entries := h.ledger()
	last, _ := time.Parse(time.RFC3339, entries[len(entries)-1].due)
	inTime(t, "the history to have the ledger's last run", func() bool {
		collect()
		return slices.Contains(api.RunEnds(), history[last].State)
	})
	auditJob(t, h.ledger(), history, last)
	says(t, h.nodes[0].cli("status"), "[job-missed]")
}

// auditJob holds the history, up to a due time, to what the job itself wrote.
func auditJob(t *testing.T, entries []entry, history map[time.Time]api.JobRun, last time.Time) {
	t.Helper()
	started, ended := map[string]entry{}, map[string]bool{}
	var current entry
	for _, e := range entries {
		if _, twice := started[e.due]; e.what == "start" && twice {
			t.Errorf("the run due at %s has started twice", e.due)
		}
		if e.what == "start" {
			started[e.due], current = e, e
		} else if e.due != current.due {
			t.Errorf("%v ran beside %v", e, current)
		}
		ended[e.due] = ended[e.due] || e.what == "end"
	}
	states := map[api.RunState]int{}
	due, _ := time.Parse(time.RFC3339, entries[0].due)
	for !due.After(last) {
		run, told := history[due]
		if !told {
			t.Fatalf("the history has no word of the run due at %s", due)
		}
		for range max(1, run.Missed) {
			start, did := started[due.Format(time.RFC3339)]
			if did && (run.State == api.RunMissed || run.Node != start.node) || run.State == api.RunSucceeded && !ended[start.due] {
				t.Errorf("the history has %+v, and the ledger for %s %v", run, due, start)
			}
			states[run.State]++
			due = due.Add(jobEvery)
		}
	}
	t.Logf("%d runs started; the history has %v", len(started), states)
	if states[api.RunMissed] == 0 || states[api.RunLost]+states[api.RunFailed] == 0 {
		t.Error("the faults did not touch the job")
	}
}
