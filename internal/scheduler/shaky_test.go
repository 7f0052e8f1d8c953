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
