package cli

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"drover/internal/api"
	"drover/internal/config"
	"drover/internal/escape"
)

// followPause is the time between two questions of `logs --follow`.
const followPause = 400 * time.Millisecond

func newLogsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "logs SERVICE|JOB",
		Short: "Show the output of a service's replicas, or of a job's runs",
		Long: `Show the output of a service's replicas on all nodes, ended ones included,
or that of the runs in a job's history.
Characters that a terminal would act on are shown as escapes.`,
		Args: cobra.ExactArgs(1),
	}
	asJSON := cmd.Flags().Bool("json", false, "print one JSON object a line")
	follow := cmd.Flags().BoolP("follow", "f", false, "go on printing new lines")
	last := cmd.Flags().UintP("last", "n", 0, "begin with the last `count` lines of each replica, not with all")
	index := cmd.Flags().Uint("index", 0, "show only the replica, or the run, with this `number`")
	since := cmd.Flags().String("since", "", "leave out lines before a `time`, such as 10m, 2d, 14:30 or \"2027-03-01 14:30\"")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		request := api.LogRequest{Service: args[0], Cursors: map[string]int64{}}
		if cmd.Flags().Changed("last") {
			request.Tail = new(int(min(*last, 1<<30)))
		}
		if cmd.Flags().Changed("index") {
			request.Index = new(int(min(*index, 1<<30)))
		}
		if cmd.Flags().Changed("since") {
			var err error
			if request.Since, err = parseSince(*since, time.Now()); err != nil {
				return usageError{err}
			}
		}
		var missing map[string]string
		for {
			logs, err := ask(cmd, api.PostLogs, request)
			if err != nil && *follow && len(request.Cursors) > 0 && cmd.Context().Err() == nil {
				logs.Missing = map[string]string{"": err.Error()} // the keeper may be restarting
			} else if err != nil {
				return err
			}
			// A node of an older release sends every line.
			logs.Lines = slices.DeleteFunc(logs.Lines, func(line api.LogLine) bool { return line.Time.Before(request.Since) })
			if err := writeLogLines(cmd.OutOrStdout(), logs.Lines, *asJSON); err != nil {
				return err
			}
			for _, node := range slices.Sorted(maps.Keys(logs.Missing)) {
				if missing[node] == "" {
					fmt.Fprintf(cmd.ErrOrStderr(), "drover: lines may be missing: %s\n", escape.Printable(logs.Missing[node]))
				}
			}
			missing = logs.Missing
			maps.Copy(request.Cursors, logs.Cursors)
			if !logs.More && !*follow {
				return nil
			} else if !logs.More {
				time.Sleep(followPause)
			}
		}
	}
	return onNode(cmd)
}

// parseSince reads how long ago, or a time. One with no zone is in that of now, and one with
// no date or no year is the latest that has passed.
func parseSince(text string, now time.Time) (time.Time, error) {
	text = strings.Join(strings.Fields(text), " ")
	if ago, ok := config.ParseDuration(text); ok && text != "" {
		return now.Add(-ago), nil
	}
	for _, clock := range []string{"15:04:05", "15:04"} {
		for _, layout := range []string{"2006-01-02T" + clock + "Z07:00", "2006-01-02 " + clock + "Z07:00", "2006-01-02T" + clock, "2006-01-02 " + clock, time.DateOnly} {
			if at, err := time.ParseInLocation(layout, text, now.Location()); err == nil {
				return at, nil
			}
		}
		if at, err := time.Parse(clock, text); err == nil {
			return latest(now, at, now.Month(), now.Day(), 0, 1), nil
		}
		if at, err := time.Parse("Jan 2 "+clock, text); err == nil { // as the lines show it
			return latest(now, at, at.Month(), at.Day(), 1, 0), nil
		}
	}
	return time.Time{}, fmt.Errorf(`--since takes a duration such as 10m or 2d, or a time such as 14:30, "2027-03-01 14:30" or 2027-03-01T14:30:00Z, not %q`, text)
}

// latest puts a clock's time on a day of this year, or some years and days earlier if that is yet to come.
func latest(now, clock time.Time, month time.Month, day, years, days int) time.Time {
	at := time.Date(now.Year(), month, day, clock.Hour(), clock.Minute(), clock.Second(), clock.Nanosecond(), now.Location())
	if at.After(now) {
		return at.AddDate(-years, 0, -days)
	}
	return at
}

func writeLogLines(w io.Writer, lines []api.LogLine, asJSON bool) error {
	out := bufio.NewWriter(w)
	for _, line := range lines {
		if asJSON {
			_ = json.NewEncoder(out).Encode(line) // Flush reports it
			continue
		}
		cells := strings.Split(line.Text, "\t") // a tab is harmless
		for i := range cells {
			cells[i] = escape.Printable(cells[i])
		}
		// A program cannot pass its words off as drover's.
		mark := "|"
		if line.Stream == "drover" {
			mark = "*"
		}
		who := escape.Printable(fmt.Sprintf("%s-%d %s", line.Service, line.Index, line.Node))
		fmt.Fprintln(out, line.Time.Local().Format("Jan _2 15:04:05.000"), who, mark, strings.Join(cells, "\t"))
	}
	return out.Flush()
}
