// Command report holds recorded readings to drover's targets. It prints a table
// in Markdown, and draws a chart. It exits with 1 if a target is missed.
package main

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"

	"drover/bench/internal/harness"
)

func main() {
	chart := flag.String("chart", "", "draw the ratios into this SVG file")
	flag.Parse()
	if flag.NArg() == 0 {
		harness.Misused(errors.New("name the files that the benchmarks wrote with -record"))
	}
	if err := report(flag.Args(), *chart); err != nil {
		fmt.Fprintln(os.Stderr, "report:", err)
		os.Exit(1)
	}
}

func report(files []string, chart string) error {
	var results harness.Results
	for _, file := range files {
		var more harness.Results
		text, err := os.ReadFile(file)
		if err == nil {
			err = json.Unmarshal(text, &more)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", file, err)
		}
		for _, s := range more { // several files may have runs of one series
			for _, value := range s.Values {
				results.Add(s.Measure, s.System, value)
			}
		}
	}
	var (
		rows   []row
		misses []error
	)
	for _, t := range targets() {
		r, err := t.judge(results)
		if err == nil {
			rows = append(rows, r)
		}
		if err == nil && !r.met {
			err = errors.New("the target is missed")
		}
		if err != nil {
			misses = append(misses, fmt.Errorf("%s: %w", t.title, err))
		}
	}
	fmt.Print(table(rows))
	if chart != "" {
		misses = append(misses, os.WriteFile(chart, []byte(draw(rows)), 0o644))
	}
	return errors.Join(misses...)
}
