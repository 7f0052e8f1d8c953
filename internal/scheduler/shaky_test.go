package scheduler

import (
	"slices"
	"testing"
	"time"

	"drover/internal/config"
)

func TestDrainDoesNotCountOnAReplicaThatKeepsExiting(t *testing.T) {
	f := newFarm(t, kinds["data"])
	f.apply("exits 4")
	f.until("it halts", time.Minute, f.halted)
	healthy := ""
	for _, a := range f.Schedule.Assignments {
		if a.Version == "v1" {
			healthy = a.ID
		}
	}
	for range 20 {
		if len(f.obstacles(healthy)) == 0 {
			f.fail("%s may be drained", healthy)
		}
		f.run(time.Second)
	}
	f.drain(healthy, true)
	f.run(time.Minute)
	if f.serving("v1") != 2 {
		f.fail("a good replica has stopped")
	}
}

func TestFixForAServiceThatIsDownDoesNotWaitForMinReady(t *testing.T) {
	for _, kind := range []string{"plain", "apart", "everywhere"} {
		f := newFarm(t, kinds[kind])
		f.fault = func(at site) string { return map[string]string{"v1": "sours 1"}[at.Version] }
		f.run(5 * time.Second)
		f.apply("v2")
		f.until(kind+" is back", 20*time.Second, func() bool { return f.serving("v2") == 3 })
	}
}

func TestDrainGivesNoNewerDataBackToTheGoodVersion(t *testing.T) {
	for _, service := range []config.Service{{Replicas: 3}, {Everywhere: true}} {
		service.Data = true
		f := newFarm(t, service)
		f.apply("exits 4")
		f.until("it halts", time.Minute, f.halted)
		node := f.Schedule.Assignments[slices.IndexFunc(f.Schedule.Assignments, func(a Assignment) bool { return a.Version != "v1" })].ID
		f.drain(node, true)
		f.until("it has left", time.Minute, func() bool { return f.empty(node) })
		f.drain(node, false)
		f.until("it halts again", time.Minute, func() bool {
			if slices.ContainsFunc(f.Schedule.Assignments, func(a Assignment) bool { return a.ID == node && a.Version == "v1" }) {
				f.fail("the replica on %s is back in the good version", node)
			}
			return f.halted()
		})
		f.apply("v1")
		f.until("it is rolled back", time.Minute, f.done)
	}
}

func TestFailedVersionGetsNoMoreDataWhileItsReplicaIsAway(t *testing.T) {
	for _, leaves := range []func(*farm, int){
		func(f *farm, i int) { f.power(i, false) },
		func(f *farm, i int) { f.drain(f.Members[i].ID, true) },
	} {
		service := kinds["data"]
		service.Replicas = 9
		f := newFarm(t, service)
		f.apply("exits 4")
		f.until("it halts", time.Minute, f.halted)
		isNew := func(a Assignment) bool { return a.Version != "v1" }
		failed := f.Schedule.Assignments[slices.IndexFunc(f.Schedule.Assignments, isNew)]
		leaves(f, slices.IndexFunc(f.Members, func(m Member) bool { return m.ID == failed.ID }))
		f.run(time.Minute)
		if slices.ContainsFunc(f.Schedule.Assignments, func(a Assignment) bool { return isNew(a) && a.Index != failed.Index }) {
			f.fail("another replica has the failed version")
		}
	}
}
