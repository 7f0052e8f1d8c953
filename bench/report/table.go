package main

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"golang.org/x/text/language"
	"golang.org/x/text/message"

	"drover/bench/internal/harness"
)

var titles = map[string]string{haproxy: "HAProxy", keepalived: "keepalived", bind: "BIND"}

func table(rows []row) string {
	var b strings.Builder
	b.WriteString("| Measure | Runs | drover | Peer | nginx | Ratio to the peer | Target |\n|---|---|---|---|---|---|---|\n")
	for _, r := range rows {
		verdict := r.goal.text + ": met"
		if r.goal.met == nil {
			verdict = ""
		} else if !r.met {
			verdict = r.goal.text + ": **missed**"
		}
		ofNginx := ""
		if len(r.ofNginx) > 0 {
			ofNginx = figure(harness.Median(r.ofNginx))
		}
		fmt.Fprintf(&b, "| %s | %d | %s | %s %s | %s | %s | %s |\n", r.title, len(r.mine), spread(r.mine, figure),
			titles[r.peer], spread(r.theirs, figure), ofNginx, spread(r.ratios, ratio), verdict)
	}
	return b.String()
}

func spread(values []float64, show func(float64) string) string {
	return fmt.Sprintf("%s (%s to %s)", show(harness.Median(values)), show(slices.Min(values)), show(slices.Max(values)))
}

func ratio(v float64) string { return fmt.Sprintf("%.2f", v) }

// figure shows no more than three digits that count.
func figure(v float64) string {
	if math.Abs(v) < 100 {
		return strings.TrimSuffix(fmt.Sprintf("%.1f", v), ".0")
	}
	unit := math.Pow(10, math.Floor(math.Log10(math.Abs(v)))-2)
	return message.NewPrinter(language.English).Sprint(int(math.Round(v/unit) * unit))
}
