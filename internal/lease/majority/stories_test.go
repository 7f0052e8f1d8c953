package majority

import (
	"encoding/json"
	"slices"
	"testing"
	"time"

	"drover/internal/election"
)

const long = 20 * time.Second

// held is a world of five machines, of which the first three vote and the first has IP 1.
func held(t *testing.T) (*world, []*machine) {
	t.Helper()
	w := newWorld(1, 5, 3)
	t.Cleanup(func() {
		if w.failure != "" {
			t.Error(w.failure)
		}
	})
	takes(t, w, w.machines[0], 4*time.Second)
	w.run(4 * time.Second)
	return w, w.machines
}

func takes(t *testing.T, w *world, m *machine, within time.Duration) {
	t.Helper()
	m.claims = groupings[0]
	if took := w.await(m, 1, long); took > within {
		t.Fatalf("%d gets the address after %s or never; want %s at most", m.id, took, within)
	}
}

// keeps fails unless the first machine's tenure outlasts a change.
func keeps(t *testing.T, w *world, change func()) {
	t.Helper()
	before := w.tenures
	change()
	w.run(long)
	if !w.holds(w.machines[0], 1) || w.tenures != before {
		t.Fatalf("the tenure has ended:\n%q", w.history)
	}
}

func TestASuccessorHasTheAddressWithinThreeSecondsOfAPowerCut(t *testing.T) {
	w, m := held(t)
	w.powerOff(m[0])
	takes(t, w, m[1], 2850*time.Millisecond)
}

func TestAPlannedMoveWaitsForNoLease(t *testing.T) {
	w, m := held(t)
	m[0].claims = nil
	takes(t, w, m[3], 300*time.Millisecond)
}

func TestAMinorityGetsNothing(t *testing.T) {
	w, m := held(t)
	w.isolate(m[0], m[3], m[4])
	w.run(long)
	if m[0].kernel[1].until > w.now {
		t.Error("three of five nodes have the address, with one of three votes")
	}
	if got := m[0].Dissenters(w.clock(m[0]), groupings[0][0]); !slices.Equal(got, []election.NodeID{2, 3}) {
		t.Errorf("it misses the votes of %v", got)
	}
}

func TestATenureOutlastsAVotersRestart(t *testing.T) {
	w, m := held(t)
	keeps(t, w, func() {
		w.kill(m[1])
		w.start(m[1])
	})
}

func TestATenureOutlastsTheReplacementOfAllVoters(t *testing.T) {
	w, m := held(t)
	keeps(t, w, func() { w.store.Voters = []election.NodeID{4, 5} })
	keeps(t, w, func() {
		w.powerOff(m[1])
		w.powerOff(m[2])
	})
}

func TestATenureOutlastsAnUpgradeOfEveryNode(t *testing.T) {
	w, m := held(t)
	m[1].claims = groupings[0]
	keeps(t, w, func() {
		for _, each := range m {
			var memory Memory
			data, err := json.Marshal(each.Memory())
			if err != nil {
				t.Fatal(err)
			}
			if err := json.Unmarshal(data, &memory); err != nil {
				t.Fatal(err)
			}
			each.Node = New(memory)
		}
	})
}

func TestATenureOutlastsARestore(t *testing.T) {
	w, m := held(t)
	keeps(t, w, func() { w.restore(Record{}, m[4]) })
}

func TestReplacedVotersFindNoMajorityAmongThemselves(t *testing.T) {
	w, m := held(t)
	w.isolate(m[2])
	keeps(t, w, func() { w.store.Voters = []election.NodeID{1, 4, 5} })
	clear(w.cut)
	w.isolate(m[1], m[2])
	keeps(t, w, func() {
		w.powerOff(m[1])
		w.start(m[1])
		m[2].claims = groupings[0]
	})
}

func TestOnlyAnOperatorGivesUpOnMostVoters(t *testing.T) {
	for name, word := range map[string]func(*world){
		"recover": func(w *world) { w.restore(w.record, w.machines[2]) },
		"forget":  func(w *world) { w.store.Forgotten = []election.NodeID{1} },
	} {
		t.Run(name, func(t *testing.T) {
			w, m := held(t)
			w.powerOff(m[0])
			w.powerOff(m[1])
			w.store.Voters = []election.NodeID{3}
			m[2].claims = groupings[0]
			if w.await(m[2], 1, long) < long {
				t.Fatal("one voter of three has the address")
			}
			word(w)
			takes(t, w, m[2], patience+4*time.Second)
		})
	}
}

func TestNumbersRiseWhenBlankMachinesRestoreASnapshot(t *testing.T) {
	w, m := held(t)
	for _, each := range m {
		w.powerOff(each)
		each.disk = Ledger{}
		w.start(each)
	}
	w.restore(w.record, m[0])
	takes(t, w, m[0], patience+4*time.Second)
}

func TestTheFirstRollWaitsForTheFounders(t *testing.T) {
	store := Store{Era: "1", Index: 7, Voters: []election.NodeID{1}, Founders: 3}
	if _, due := (Record{}).Next(store, Census{}, time.Second); due {
		t.Error("the first voter is made the only one")
	}
	if next, due := (Record{}).Next(store, Census{}, patience); !due || next.Roll.Floor != 7 {
		t.Errorf("a store that stays small gets %+v, %v", next, due)
	}
}
