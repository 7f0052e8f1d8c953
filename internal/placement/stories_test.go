package placement

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"drover/internal/config"
)

func web(replicas int) Service {
	return Service{Name: "web", Replicas: replicas, Shape: Shape{Version: "v1"}}
}

// expect compares the ready replicas on each node, as in "2/2/1".
func (w *world) expect(service, want string) {
	w.t.Helper()
	var got []string
	for _, n := range w.Nodes {
		got = append(got, fmt.Sprint(len(slices.DeleteFunc(w.ready(service), func(r Replica) bool { return r.Node != n.Name }))))
	}
	if strings.Join(got, "/") != want {
		w.t.Fatalf("%s is at %v, want %s\n%+v", service, got, want, w.steps)
	}
}

func (w *world) starts(want int, each ...func()) {
	w.t.Helper()
	if got := w.rest(each...); got != want {
		w.t.Fatalf("%d copies were started, want %d\n%+v", got, want, w.steps)
	}
}

func (w *world) keeps(service string, ready int) func() {
	return func() {
		if got := len(w.ready(service)); got < ready {
			w.t.Fatalf("only %d are ready\n%+v", got, w.steps)
		}
	}
}

func (w *world) says(what any, words string) {
	w.t.Helper()
	if !strings.Contains(fmt.Sprint(what), words) {
		w.t.Fatalf("want %q in %v", words, what)
	}
}

func TestScalingDownStaysEvenAndRestartsNothing(t *testing.T) {
	for seed := range 200 {
		w := newWorld(t, seed, 6, 3, web(12))
		w.Services[0].Spread = []string{"zone"}
		w.rest()
		for i, index := range w.rand.Perm(12) {
			w.Replicas[i].Index = index
		}
		order := RemovalOrder(w.State, "web")
		for s := &w.Services[0]; s.Replicas > 0; {
			s.Replicas = w.rand.IntN(s.Replicas)
			w.starts(0)
			ideal := []string{"n1", "n2", "n3", "n4", "n5", "n6", "n1", "n2", "n3", "n4", "n5"}[:s.Replicas]
			for _, left := range [][]Replica{w.Replicas, order[12-s.Replicas:]} {
				if !slices.Equal(w.unevenness(s, nodesOf(left)), w.unevenness(s, ideal)) {
					t.Fatalf("seed %d: %d replicas are on %v", seed, s.Replicas, nodesOf(left))
				}
			}
		}
	}
}

func TestUpdateUnderAntiAffinityFinishesOrHalts(t *testing.T) {
	w := newWorld(t, 1, 3, 1, web(3))
	w.Services[0].MaxPer = map[string]int{"node": 1}
	w.rest()
	w.Services[0].Version = "v2"
	w.starts(3, w.keeps("web", 2))
	w.Services[0].Version = "broken"
	w.starts(1, w.keeps("web", 2))
	w.Services[0].Version = "v2"
	w.starts(1, w.keeps("web", 2))
	w.expect("web", "1/1/1")
}

func TestUpdatesLeaveNoSkew(t *testing.T) {
	w := newWorld(t, 1, 3, 1, web(5))
	w.rest()
	for i := range 50 {
		w.Services[0].Version = fmt.Sprint(i)
		w.starts(5, w.keeps("web", 5))
		w.expect("web", "2/2/1")
	}
}

func TestReturnedNodeIsRefilledOnceSteady(t *testing.T) {
	w := newWorld(t, 1, 3, 1, web(6))
	w.rest()
	w.setDown("n2", true, false)
	w.starts(0)
	w.setDown("n2", true, true)
	w.starts(2)
	w.setDown("n2", false, false)
	w.node("n2").Unsteady = true
	w.starts(0)
	w.says(w.last.Notes, "n2 it has not been back for long enough")
	w.node("n2").Unsteady = false
	w.starts(2, w.keeps("web", 6), func() {
		if len(w.Replicas) > 7 {
			t.Fatal("two moves at once")
		}
	})
	w.expect("web", "2/2/2")
}

func TestSkewThatCannotBeMendedIsExplained(t *testing.T) {
	w := newWorld(t, 1, 3, 1, web(4))
	w.Services[0].Resources.MilliCPU, w.Nodes[2].Capacity.MilliCPU = 1000, 500
	w.starts(4)
	w.says(w.last.Notes, "n3 it has 0.5 of the 1 cores needed")
}

func TestMajorityIsNotBrokenToRefill(t *testing.T) {
	w := newWorld(t, 1, 3, 3, web(7))
	w.Services[0].Majority = "zone"
	w.rest()
	w.expect("web", "3/2/2")
	w.setDown("n1", true, true)
	w.starts(2)
	w.expect("web", "0/3/3")
	w.says(w.last.Waiting, "{n1 it is down} {n2 `majority` allows 3 in zone b}")
}

func TestDataWaitsForItsNode(t *testing.T) {
	w := newWorld(t, 1, 4, 1, web(3))
	w.Services[0].Data, w.Services[0].Homes = true, map[int]string{}
	w.rest()
	w.node("n2").Drained = true
	w.starts(0)
	w.expect("web", "1/0/1/0")
	w.says(w.last.Waiting, "n2 has its data, but it is drained")
	w.node("n2").Drained = false
	w.setDown("n1", true, true)
	w.starts(1)
	w.says(w.last.Waiting, "n1 has its data, but it is down")
	w.Services[0].Version = "v2"
	w.starts(0)
	w.says(w.last.Notes, "no majority")
	delete(w.Services[0].Homes, 0)
	w.starts(3, w.keeps("web", 2))
	w.expect("web", "0/1/1/1")
}

func TestDrainTakesCompanionsAlongWithoutAGap(t *testing.T) {
	w := newWorld(t, 1, 2, 1, Service{Name: "cache", Replicas: 1, With: []string{"web"}}, web(1))
	w.rest()
	w.node("n1").Drained = true
	w.starts(2, w.keeps("web", 1), w.keeps("cache", 1))
	w.expect("cache", "0/1")
	w.node("n2").Drained = true
	w.starts(0, w.keeps("web", 1))
	w.says(w.last.Notes, "last ready replica")
}

func TestTheRivalThatCanMoveMakesWay(t *testing.T) {
	db := Service{Name: "db-1", Replicas: 2, Where: config.Selector{"zone": "a"}}
	w := newWorld(t, 1, 2, 2, db, web(4))
	w.rest()
	w.Services[1].Conflicts = []string{"db-*"}
	w.rest(w.keeps("db-1", 2), w.keeps("web", 4))
	w.expect("web", "0/4")
}
