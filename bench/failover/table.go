package main

import (
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"text/tabwriter"
	"time"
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

type row struct {
	scenario, system, name string
	values                 []int
	limit                  int
}

type table []*row

func (t *table) add(scenario, system string, readings []reading) {
	for _, r := range readings {
		i := slices.IndexFunc(*t, func(x *row) bool { return x.scenario == scenario && x.system == system && x.name == r.name })
		if i < 0 {
			i = len(*t)
			*t = append(*t, &row{scenario: scenario, system: system, name: r.name, limit: r.limit})
		}
		(*t)[i].values = append((*t)[i].values, r.value)
	}
}

// print writes the table, and fails if drover went over a limit.
func (t table) print(out io.Writer) error {
	var missed error
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(w, "\nSCENARIO\tSYSTEM\tREADING\tRUNS\tMEDIAN\tWORST\tLIMIT")
	for _, r := range t {
		v := slices.Sorted(slices.Values(r.values))
		median, worst := float64(v[(len(v)-1)/2]+v[len(v)/2])/2, v[len(v)-1]
		verdict := ""
		switch {
		case r.system != droverName || r.limit == noLimit:
		case worst <= r.limit:
			verdict = fmt.Sprintf("%d, met", r.limit)
		default:
			verdict, missed = fmt.Sprintf("%d, MISSED", r.limit), errors.New("drover missed a limit")
		}
		_, _ = fmt.Fprintf(w, "%s\t%s\t%s\t%d\t%g\t%d\t%s\n", r.scenario, r.system, r.name, len(v), median, worst, verdict)
	}
	return errors.Join(w.Flush(), missed)
}
