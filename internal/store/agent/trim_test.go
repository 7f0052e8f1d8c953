package agent

import (
	"testing"

	"pgregory.net/rapid"

	"drover/internal/lab/property"
)

func TestAsManyRevisionsAreKeptAsFit(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		first := rapid.Int64Range(1, 120).Draw(t, "first")
		parts := rapid.SliceOfN(rapid.IntRange(0, 12), 1, 20).Draw(t, "parts")
		budget, head := rapid.Int64Range(0, 500).Draw(t, "budget"), first+int64(len(parts))-1
		uploading := storedRevision{}
		uploading.Number = head + 1
		sizes := map[string]int64{headKey: 1000, uploading.partKey(0): 1000}
		from := map[int64]int64{} // the size of a revision and all later ones
		for number := head; number >= first; number-- {
			s := storedRevision{}
			s.Number = number
			sizes[revisionKey(number)] = 3
			for i := range parts[number-first] {
				sizes[s.partKey(i)] = 10
			}
			from[number] = from[number+1] + 3 + 10*int64(parts[number-first])
		}
		oldest, newest := revisionsThatFit(sizes, budget)
		if oldest == 0 {
			oldest, newest = first, head
		}
		kept := head - oldest + 1
		switch {
		case newest != head, kept < min(alwaysKept, int64(len(parts))):
			t.Fatalf("kept only %d to %d", oldest, newest)
		case kept > alwaysKept && from[oldest] > budget:
			t.Fatalf("kept %d bytes", from[oldest])
		case oldest > first && from[oldest-1] <= budget:
			t.Fatalf("revision %d would have fitted", oldest-1)
		}
	})
}
