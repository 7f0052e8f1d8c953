package cli

import (
	"strings"

	"github.com/spf13/cobra"
)

func newEventsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "events",
		Short: "Show what happened in the cluster, and why",
		Long: `Show what happened in the cluster, and why, oldest first. Each running node
remembers its last 1,000 events; older ones are in its log.`,
		Args: cobra.NoArgs,
	}
	client, asJSON := clientFlag(cmd), cmd.Flags().Bool("json", false, "print JSON")
	last := cmd.Flags().UintP("last", "n", 0, "show only the last `count` events")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		events, err := client().Events(cmd.Context())
		if err != nil {
			return err
		}
		if *last > 0 && *last < uint(len(events)) {
			events = events[len(events)-int(*last):]
		}
		if *asJSON {
			return writeJSON(cmd.OutOrStdout(), events)
		}
		rows := [][]string{{"TIME", "NODE", "EVENT"}}
		for _, e := range events {
			rows = append(rows, []string{e.Time.Local().Format("Jan _2 15:04:05.000"), e.Node, strings.ReplaceAll(e.Message, "\n", "; ")})
		}
		writeTable(cmd.OutOrStdout(), rows)
		return nil
	}
	return cmd
}
