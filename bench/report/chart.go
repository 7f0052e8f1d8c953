package main

import (
	"fmt"
	"html"
	"math"
	"slices"
	"strings"

	"drover/bench/internal/harness"
)

// draw shows how many times better than its peer drover is, on a scale of
// logarithms: a bar for the median and a line for the range.
func draw(rows []row) string {
	const width, top, step, even, doubling = 860, 56, 26, 500, 60
	rows = slices.DeleteFunc(slices.Clone(rows), func(r row) bool { return harness.Median(r.ratios) <= 0 })
	bottom := top + step*len(rows)
	x := func(times float64) float64 { return even + doubling*min(max(math.Log2(times), -2), 5) }
	var b strings.Builder
	fmt.Fprintf(&b, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" font-family="sans-serif" font-size="13" fill="#1f2933">`+"\n", width, bottom+16)
	b.WriteString(`<rect width="100%" height="100%" fill="#fff"/>` + "\n")
	b.WriteString(`<text x="12" y="22" font-weight="bold">How many times better drover is than its peer: median and range</text>` + "\n")
	for times := 0.25; times <= 32; times *= 2 {
		fmt.Fprintf(&b, `<path d="M%.0f %dV%d" stroke="#d9dee3"/><text x="%.0[1]f" y="%[4]d" text-anchor="middle">%[5]g</text>`+"\n", x(times), top-4, bottom, top-10, times)
	}
	for i, r := range rows {
		better := func(ratio float64) float64 {
			if r.goal.moreIsBest {
				return ratio
			}
			return 1 / max(ratio, 0.001)
		}
		y, median, colour := top+step*i+step/2, better(harness.Median(r.ratios)), "#2f7d5b"
		if median < 1 {
			colour = "#c2692b"
		}
		low, high := x(better(slices.Min(r.ratios))), x(better(slices.Max(r.ratios)))
		fmt.Fprintf(&b, `<text x="12" y="%d">%s (%s)</text>`, y+4, html.EscapeString(r.title), titles[r.peer])
		fmt.Fprintf(&b, `<path d="M%d %dH%.1f" stroke="%s" stroke-width="14"/>`, even, y, x(median), colour)
		fmt.Fprintf(&b, `<path d="M%.1f %dH%.1f" stroke="#1f2933"/>`, low, y, high)
		fmt.Fprintf(&b, `<text x="%.1f" y="%d">%.2f</text>`+"\n", max(low, high, even)+6, y+4, median)
	}
	return b.String() + "</svg>\n"
}
