package majority

import (
	"flag"
	"slices"
	"strings"
	"testing"
	"time"

	"drover/internal/election"
)

var runs = flag.Int("runs", 1000, "how many seeded histories to play")

// Two IPs, as one address or as two: configs differ while a change spreads.
var groupings = [][][]election.Key{{{1}}, {{1}}, {{1}}, {{2}}, {{1, 2}}, {{1}, {2}}}

func (w *world) some(count int) (picked []*machine) {
	for _, i := range w.rand.Perm(len(w.machines))[:count] {
		picked = append(picked, w.machines[i])
	}
	return picked
}

// victim is mostly a holder.
func (w *world) victim() *machine {
	if i := slices.IndexFunc(w.machines, func(m *machine) bool { return m.kernel[1].until > w.now }); i >= 0 && w.rand.IntN(2) == 0 {
		return w.machines[i]
	}
	return w.some(1)[0]
}

func (w *world) disturb() {
	m := w.victim()
	switch w.rand.IntN(16) {
	case 0, 1, 2:
		rival := w.some(1)[0]
		rival.claims = groupings[w.rand.IntN(len(groupings))]
		w.note("%d claims %v", rival.id, rival.claims)
	case 3, 4:
		w.note("%d claims nothing", m.id)
		m.claims = nil
	case 5:
		w.kill(m)
		w.after(w.upTo(2*time.Second), func() { w.start(m) })
	case 6:
		w.powerOff(m)
		w.after(w.upTo(4*time.Second), func() { w.start(m) })
	case 7:
		w.note("%d freezes", m.id)
		m.frozen = true
		w.after(w.upTo(5*time.Second), func() { w.thaw(m) })
	case 8:
		clear(w.cut)
		w.isolate(append(w.some(w.rand.IntN(len(w.machines))), m)...)
	case 9:
		for _, other := range w.some(1 + w.rand.IntN(len(w.machines))) {
			way := [][2]election.NodeID{{m.id, other.id}, {other.id, m.id}}[w.rand.IntN(2)]
			w.note("nothing gets from %d to %d", way[0], way[1])
			w.cut[way] = true
		}
	case 10:
		w.loss = w.rand.Float64() * 0.6
		w.delay = []time.Duration{time.Millisecond, 200 * time.Millisecond, time.Second, 4 * time.Second}[w.rand.IntN(4)]
		w.note("%.0f%% are lost, and the rest take up to %s", 100*w.loss, w.delay)
	case 11, 12:
		w.store.Voters = nil
		for _, voter := range w.some(1 + w.rand.IntN(min(len(w.machines), 5))) {
			w.store.Voters = distinct(w.store.Voters, []election.NodeID{voter.id})
		}
		w.note("the store's voters are %v", w.store.Voters)
	default:
		w.heal()
	}
}

// play is one history: faults, a restore with all nodes up, more faults, and then one node must get the address.
func play(seed uint64, tamper func(*machine)) *world {
	size := 2 + int(seed%6)
	w := newWorld(seed, size, min(size, 3))
	w.tamper = tamper
	for _, m := range w.some(2) {
		m.claims = groupings[0]
	}
	w.run(3 * time.Second)
	snapshot := w.record
	for step := range 30 {
		if step == 15 && seed%4 == 0 {
			w.heal()
			w.run(8 * time.Second)
			w.restore(snapshot, w.victim())
			w.run(4 * time.Second)
		}
		w.disturb()
		w.run(w.upTo(2500 * time.Millisecond))
	}
	w.heal()
	heir := w.some(1)[0]
	for _, m := range w.machines {
		m.claims = nil
	}
	heir.claims = groupings[0]
	if limit := 15 * time.Second; w.await(heir, 1, limit) >= limit {
		w.fail("%d does not get the address once all is well", heir.id)
	}
	return w
}

func TestNoHistoryHasTwoHoldersOrAFallingNumber(t *testing.T) {
	t.Parallel()
	tenures := 0
	for seed := range uint64(*runs) {
		w := play(seed, func(*machine) {})
		if w.failure != "" {
			t.Fatalf("seed %d: %s", seed, w.failure)
		}
		tenures += w.tenures
	}
	t.Logf("%d histories had %d tenures", *runs, tenures)
	if tenures < 3**runs {
		t.Errorf("%d tenures in %d histories are too few to show anything", tenures, *runs)
	}
}

func TestTheHistoriesNeedEachRule(t *testing.T) {
	for name, tamper := range map[string]func(*machine){
		"a restarted voter votes at once":       func(m *machine) { m.m.VotesFrom = 0 },
		"a new roll is used at once":            func(m *machine) { m.m.BeginsFrom = 0 },
		"an address is freed before it is gone": func(m *machine) { m.Vacated() },
		"a restart forgets the numbers": func(m *machine) {
			m.disk.Ceiling = 0
		},
		"former voters are not waited for": func(m *machine) { m.sealed = m.m.Roll.Former },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const most = 5000
			for seed := range uint64(most) {
				if failure := play(seed, tamper).failure; strings.Contains(failure, "both have") || strings.Contains(failure, "goes from") {
					t.Logf("seed %d shows it", seed)
					return
				}
			}
			t.Errorf("none of %d histories fails", most)
		})
	}
}
