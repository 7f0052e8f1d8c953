package runner

import (
	"slices"
	"testing"
	"time"

	"drover/internal/config"
)

// restartsOf plays a day of a replica that is ready once a run has lasted for its start,
// and moves so many bytes a second until then. It returns the minutes of the restarts.
func restartsOf(start time.Duration, rate int64) (minutes []int) {
	var r reviver
	run, began := 1, time.Duration(0)
	for t := time.Duration(0); t < 24*time.Hour; t += time.Second {
		ready := t-began >= start
		traffic := func() int64 { return rate * int64((t-began)/time.Second) }
		failed, _ := r.due(time.Unix(0, 0).Add(t), stretch{run, ready, ready}, config.Patience{NotReady: time.Minute, Starting: 5 * time.Minute}, traffic)
		if failed > 0 {
			run, began, minutes = run+1, t, append(minutes, int(t.Minutes()))
		}
	}
	return minutes
}

func TestPatienceGrowsAndSparesARecovery(t *testing.T) {
	for name, c := range map[string]struct {
		start time.Duration
		rate  int64
		want  []int
	}{
		"a quick start":       {4 * time.Minute, 0, nil},
		"an idle wait":        {30 * time.Minute, 100, []int{5, 15, 35}},
		"the replay of a log": {5 * time.Hour, 1 << 20, nil},
	} {
		if got := restartsOf(c.start, c.rate); !slices.Equal(got, c.want) {
			t.Errorf("%s is restarted at the minutes %v, want %v", name, got, c.want)
		}
	}
}
