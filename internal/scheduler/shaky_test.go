package scheduler

import (
	"testing"
	"time"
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
