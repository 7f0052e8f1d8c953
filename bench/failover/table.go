package main

import (
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"drover/bench/internal/harness"
)

// noLimit marks a reading that is only shown.
const noLimit = math.MaxInt

// A reading is one number from one run. Less is better.
type reading struct {
	name  string
	value int
	limit int // the most that drover may show in any run
}

func (r reading) String() string { return fmt.Sprintf("%s=%d", r.name, r.value) }

func ms(d time.Duration) int { return int(d.Milliseconds()) }

// A table holds series that are named SCENARIO/READING.
type table struct {
	series harness.Results
	limits map[string]int
}

func (t *table) add(scenario, system string, readings []reading) {
	if t.limits == nil {
		t.limits = map[string]int{}
	}
	for _, r := range readings {
		t.series.Add(scenario+"/"+r.name, system, float64(r.value))
		t.limits[scenario+"/"+r.name] = r.limit
	}
}

// print writes the table, and fails if drover went over a limit.
func (t table) print(out io.Writer) error {
	var missed error
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(w, "\nSCENARIO\tREADING\tSYSTEM\tRUNS\tMEDIAN\tWORST\tLIMIT")
	for _, s := range t.series {
		worst, limit, verdict := slices.Max(s.Values), t.limits[s.Measure], ""
		switch {
		case s.System != droverName || limit == noLimit:
		case int(worst) <= limit:
			verdict = fmt.Sprintf("%d, met", limit)
		default:
			verdict, missed = fmt.Sprintf("%d, MISSED", limit), errors.New("drover missed a limit")
		}
		_, _ = fmt.Fprintf(w, "%s\t%s\t%d\t%g\t%g\t%s\n", strings.Replace(s.Measure, "/", "\t", 1), s.System, len(s.Values), harness.Median(s.Values), worst, verdict)
	}
	return errors.Join(w.Flush(), missed)
}
