package main

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"drover/bench/internal/harness"
)

type spread struct {
	Median float64 `json:"median"`
	Min    float64 `json:"min"`
	Max    float64 `json:"max"`
}

func spreadOf(values []float64) spread {
	return spread{harness.Median(values), slices.Min(values), slices.Max(values)}
}

// A row sums up one system's runs of one measure.
type row struct {
	Measure string `json:"measure"`
	System  string `json:"system"`
	Runs    int    `json:"runs"`
	spread
	// Ratio is to HAProxy's reading in the same round, over all rounds.
	Ratio *spread `json:"ratio_to_haproxy,omitempty"`
}

func summarize(results harness.Results) []row {
	rows := []row{}
	for _, s := range results {
		r := row{Measure: s.Measure, System: s.System, Runs: len(s.Values), spread: spreadOf(s.Values)}
		var ratios []float64
		for i, theirs := range results.Of(s.Measure, haproxyName) {
			if i < len(s.Values) && theirs > 0 && s.System != haproxyName {
				ratios = append(ratios, s.Values[i]/theirs)
			}
		}
		if ratios != nil {
			r.Ratio = new(spreadOf(ratios))
		}
		rows = append(rows, r)
	}
	slices.SortStableFunc(rows, func(a, b row) int { return strings.Compare(a.Measure, b.Measure) })
	return rows
}

func printSummary(out io.Writer, rows []row, asJSON bool) error {
	if asJSON {
		encoder := json.NewEncoder(out)
		encoder.SetIndent("", "  ")
		return encoder.Encode(rows)
	}
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(w, "MEASURE\tSYSTEM\tRUNS\tMEDIAN\tRANGE\tRATIO TO HAPROXY")
	for _, r := range rows {
		var ratio string
		if r.Ratio != nil {
			ratio = fmt.Sprintf("%.2f (%.2f to %.2f)", r.Ratio.Median, r.Ratio.Min, r.Ratio.Max)
		}
		_, _ = fmt.Fprintf(w, "%s\t%s\t%d\t%.1f\t%.1f to %.1f\t%s\n", r.Measure, r.System, r.Runs, r.Median, r.Min, r.Max, ratio)
	}
	return w.Flush()
}
