package cli

import (
	"io"
	"strings"

	"github.com/spf13/cobra"

	"drover/internal/api"
)

func newEventsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "events",
		Short: "Show what happened in the cluster, and why",
		Long: `Show what happened in the cluster, and why, oldest first. Each running node
remembers its last 1,000 events; older ones are in its log.`,
		Args: cobra.NoArgs,
	}
	last := cmd.Flags().UintP("last", "n", 0, "show only the last `count` events")
	return query(cmd, func([]string) ([]api.Event, error) {
		events, err := ask(cmd, api.GetEvents, api.None{})
		if *last > 0 && *last < uint(len(events)) {
			events = events[len(events)-int(*last):]
		}
		return events, err
	}, writeEvents)
}

func writeEvents(w io.Writer, events []api.Event) error {
	rows := [][]string{{"TIME", "NODE", "EVENT"}}
	for _, e := range events {
		rows = append(rows, []string{e.Time.Local().Format("Jan _2 15:04:05.000"), e.Node, strings.ReplaceAll(e.Message, "\n", "; ")})
	}
	writeTable(w, rows)
	return nil
}
