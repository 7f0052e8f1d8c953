package jobs

import (
	"slices"
	"time"
)

// Reading is what another node's clock showed, and when that was by this node's uptime.
type Reading struct {
	Shown  time.Time
	Uptime time.Duration
}

// Agree returns the cluster's time: the median of this node's clock and the readings. So one
// clock that is wrong, or jumps, moves no run. Of two in the middle it takes the earlier,
// since a run that is late can still start.
func Agree(own time.Time, uptime time.Duration, readings []Reading) time.Time {
	times := []time.Time{own.Round(0).UTC()}
	for _, r := range readings {
		times = append(times, r.Shown.Add(uptime-r.Uptime).UTC())
	}
	slices.SortFunc(times, time.Time.Compare)
	return times[(len(times)-1)/2]
}
