package scheduler

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"drover/internal/placement"
)

var histories = flag.Int("histories", 72, "how many seeded histories of a cluster to play")

// A history is a farm to which things happen, and whose every schedule is judged.
type history struct {
	*farm
	rand     *rand.Rand
	snapshot Schedule
}

func TestHistoriesKeepAReadyReplicaAndItsData(t *testing.T) {
	names := slices.Sorted(maps.Keys(kinds))
	for seed := range *histories {
		name := names[seed%len(names)]
		t.Run(fmt.Sprint(seed, " ", name), func(t *testing.T) {
			h := &history{farm: newFarm(t, kinds[name]), rand: rand.New(rand.NewPCG(uint64(seed), 2))}
			h.writes = h.judge
			for step := range 8 {
				h.disturb(step)
				h.run(time.Duration(h.rand.IntN(30)) * time.Second)
			}
			h.apply("the last")
			h.until("the last version is good", 10*time.Minute, h.done)
		})
	}
}

func (h *history) disturb(step int) {
	node := h.rand.IntN(len(h.Members))
	switch h.rand.IntN(8) {
	case 0:
		h.apply(fmt.Sprint("v", step+2))
	case 1, 2:
		h.apply(fmt.Sprint("exits ", []int{4, 8, 15, 25}[h.rand.IntN(4)]))
	case 3:
		for i := range h.Members {
			h.reboot(i)
		}
	case 4:
		h.reboot(node, (node+1)%len(h.Members))
	case 5:
		h.power(node, false)
		h.run(time.Duration(h.rand.IntN(40)) * time.Second)
		h.power(node, true)
	case 6:
		// The snapshot is older than the replicas, or was taken at the last restore.
		h.Schedule, h.snapshot, h.Era = h.snapshot, h.Schedule, fmt.Sprint("a/", step+2)
	case 7:
		if s := &h.Services[0]; s.Replicas > 1 && s.MaxPer == nil {
			s.Replicas = 2 + h.rand.IntN(4)
		}
	}
}

// reboot drains nodes at once, whatever the obstacles, and restarts those that come empty.
func (h *history) reboot(nodes ...int) {
	for _, i := range nodes {
		h.drain(h.Members[i].ID, true)
	}
	h.run(time.Duration(2+h.rand.IntN(10)) * time.Second)
	for _, i := range nodes {
		if h.empty(h.Members[i].ID) {
			h.power(i, false)
			h.run(3 * time.Second)
			h.power(i, true)
		}
		h.drain(h.Members[i].ID, false)
	}
}

// judge is given each schedule before it is stored.
func (h *history) judge(next Schedule) {
	s := h.Services[0]
	ready := func(schedule Schedule) (count int) {
		for _, a := range schedule.Assignments {
			since, runs := h.started[site{a.ID, a.Key}]
			if a.Runs() && runs && h.behave(site{a.ID, a.Key}, since).State == stateReady {
				count++
			}
		}
		return count
	}
	// An exclusive replica stops before its successor starts, and at a restore.
	succeeded := slices.ContainsFunc(next.Assignments, func(a Assignment) bool { return a.Phase == placement.Reserved })
	excused := s.Exclusive && (succeeded || h.Schedule.Era != next.Era || next.Restored)
	if h.Schedule.Era == next.Era && ready(h.Schedule) > 0 && ready(next) == 0 && !excused {
		h.fail("the last ready replica is taken, for %+v", next.Assignments)
	}
	was, is := goodVersions(h.Schedule)["web"], goodVersions(next)["web"]
	if was != "" && was != is && strings.HasPrefix(is, "exits") {
		h.fail("%q has become the good version", is)
	}
}
