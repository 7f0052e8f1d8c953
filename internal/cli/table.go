package cli

import (
	"fmt"
	"io"
	"strings"
	"time"
	"unicode/utf8"

	"drover/internal/escape"
)

// writeTable aligns rows under the first, and leaves out the columns that are
// empty below it.
func writeTable(w io.Writer, rows [][]string) {
	widths, used := make([]int, len(rows[0])), make([]bool, len(rows[0]))
	for i, row := range rows {
		for column, cell := range row {
			row[column] = escape.Printable(cell)
			widths[column] = max(widths[column], utf8.RuneCountInString(row[column]))
			used[column] = used[column] || i > 0 && cell != ""
		}
	}
	for _, row := range rows {
		var line strings.Builder
		for column, cell := range row {
			if used[column] {
				fmt.Fprintf(&line, "%-*s  ", widths[column], cell)
			}
		}
		fmt.Fprintln(w, strings.TrimRight(line.String(), " "))
	}
}

// age writes a duration with one unit.
func age(d time.Duration) string {
	switch {
	case d < 2*time.Minute:
		return fmt.Sprintf("%ds", max(0, int(d.Seconds())))
	case d < 2*time.Hour:
		return fmt.Sprintf("%dm", int(d.Minutes()))
	case d < 48*time.Hour:
		return fmt.Sprintf("%dh", int(d.Hours()))
	}
	return fmt.Sprintf("%dd", int(d.Hours()/24))
}
