package harness

import (
	"encoding/json"
	"flag"
	"os"
	"slices"
)

// Series is one system's readings of one measure, in the order of the runs.
// Systems take turns, so readings at the same place belong together.
type Series struct {
	Measure string    `json:"measure"`
	System  string    `json:"system"`
	Values  []float64 `json:"values"`
}

// Results are all the series of a benchmark.
type Results []Series

// Add notes a reading.
func (r *Results) Add(measure, system string, value float64) {
	i := slices.IndexFunc(*r, func(s Series) bool { return s.Measure == measure && s.System == system })
	if i < 0 {
		i, *r = len(*r), append(*r, Series{Measure: measure, System: system})
	}
	(*r)[i].Values = append((*r)[i].Values, value)
}

// Of returns the readings of one series, or none.
func (r Results) Of(measure, system string) []float64 {
	for _, s := range r {
		if s.Measure == measure && s.System == system {
			return s.Values
		}
	}
	return nil
}

// Recorder adds the flag -record, and returns what writes results to its file.
func Recorder() func(Results) error {
	file := flag.String("record", "", "also write every reading to this file, as JSON")
	return func(r Results) error {
		text, err := json.Marshal(r)
		if *file == "" || err != nil {
			return err
		}
		return os.WriteFile(*file, text, 0o644)
	}
}

// Median is the middle of some values, of which there must be one.
func Median(values []float64) float64 {
	v := slices.Sorted(slices.Values(values))
	return (v[(len(v)-1)/2] + v[len(v)/2]) / 2
}
