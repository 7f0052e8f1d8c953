package logs

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"drover/internal/config"
)

func TestSinceFindsTheFirstLine(t *testing.T) {
	dir, random := t.TempDir(), rand.New(rand.NewPCG(1, 2))
	w := NewWriter(dir, config.LogLimits{Size: 4 * MaxLine, Keep: 3})
	for range 200 {
		w.Write(Stdout, bytes.Repeat([]byte("x"), []int{0, 10, 500, 900, MaxLine}[random.IntN(5)]))
	}
	all, end, _ := Read(dir, 0)
	for _, line := range all {
		want := all[slices.IndexFunc(all, func(l Line) bool { return !l.Time.Before(line.Time) }):]
		if got, _, _ := Read(dir, Since(dir, line.Time)); !slices.Equal(got, want) {
			t.Fatalf("since %v there are %d lines, want %d", line.Time, len(got), len(want))
		}
	}
	if got := Since(dir, time.Now().Add(time.Hour)); got != end || len(all) < 10 {
		t.Errorf("the future begins at %d, and the %d lines end at %d", got, len(all), end)
	}
}
