package placement

import (
	"slices"
	"testing"
)

// release gives the first service a new version, with the present one as its good one.
func (w *world) release(version string, canary int) {
	s := &w.Services[0]
	s.Good, s.Version, s.Canary = new(s.Shape), version, canary
}

func (w *world) runs(good, wanted int) {
	w.t.Helper()
	s := w.Services[0]
	all := len(w.ready(s.Name))
	got := len(slices.DeleteFunc(w.ready(s.Name), func(r Replica) bool { return r.Version != s.Version }))
	if all-got != good || got != wanted {
		w.t.Fatalf("%d good and %d new copies are ready, want %d and %d in %s", all-got, got, good, wanted, w)
	}
}

func TestACanaryRunsBesideTheFullCountThroughLossesAndDrains(t *testing.T) {
	w := newWorld(t, 1, 4, 1, web(3))
	w.rest()
	w.release("v2", 2)
	w.starts(2, w.keeps("web", 3))
	w.runs(3, 2)
	w.setDown("n3", true, true)
	w.node("n2").Drained = true
	w.Services[0].Replicas = 4
	w.rest()
	w.runs(4, 2)
	w.Services[0].Canary = 0
	w.starts(2, w.keeps("web", 4))
	w.runs(0, 4)
}

func TestACanaryWithNoRoomTakesAPlaceButNeverTheLast(t *testing.T) {
	w := newWorld(t, 1, 3, 1, web(3))
	w.Services[0].Ports = []uint16{80}
	w.rest()
	w.release("v2", 3)
	w.starts(2, w.keeps("web", 2))
	w.runs(1, 2)
}

func TestAnExtraCopyMakesWayForALostReplica(t *testing.T) {
	w := newWorld(t, 1, 3, 1, web(2))
	w.Services[0].Ports = []uint16{80}
	w.rest()
	w.release("broken", 0)
	w.starts(1, w.keeps("web", 2))
	w.Services[0].Halted = true
	w.setDown("n1", true, true)
	w.starts(1, w.keeps("web", 1))
	w.expect("web", "0/1/1")
}

func TestADrainLeavesWhatAnIndispensableGuestNeeds(t *testing.T) {
	db := Service{Name: "db", Replicas: 1, With: []string{"web"}, Data: true, Homes: map[int]string{}}
	w := newWorld(t, 1, 2, 1, db, web(1))
	w.rest()
	w.says(Obstacles(w.State, "n1"), "web-0 cannot leave: a service that cannot be spared must be beside it")
	w.node("n1").Drained = true
	w.starts(0, w.keeps("db", 1))
	w.node("n1").Forced = true
	w.rest(w.keeps("web", 1))
	w.expect("web", "0/1")
}
