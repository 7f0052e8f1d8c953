package cli

import (
	"cmp"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"drover/internal/keeper/journal"
)

const (
	defaultConfig = "/etc/drover/drover.yaml"
	defaultData   = "/var/lib/drover"
)

// dataFlag adds --data to a command.
func dataFlag(cmd *cobra.Command) *string {
	dir := cmd.Flags().String("data", cmp.Or(os.Getenv("DROVER_DATA"), defaultData), "the node's data `folder` (or set DROVER_DATA)")
	_ = cmd.MarkFlagDirname("data") // fails only for an unknown flag
	return dir
}

// onNode gives a command --data and --server, which name the node that it talks to.
func onNode(cmd *cobra.Command) *cobra.Command {
	dataFlag(cmd)
	cmd.Flags().String("server", os.Getenv("DROVER_SERVER"), "the `URL` of a cluster that you have logged in to (or set DROVER_SERVER)")
	return cmd
}

// jsonFlag adds --json to a command.
func jsonFlag(cmd *cobra.Command) *bool { return cmd.Flags().Bool("json", false, "print JSON") }

// logFlags adds the flags of journal.LogSettings, and returns what reads them.
func logFlags(cmd *cobra.Command) func() (journal.LogSettings, error) {
	format := cmd.Flags().String("log-format", string(journal.Text), "text or json")
	level := cmd.Flags().String("log-level", "info", "debug, info, warn or error")
	return func() (s journal.LogSettings, err error) {
		if s.Format = journal.Format(strings.ToLower(*format)); s.Format != journal.Text && s.Format != journal.JSON {
			return s, usageError{fmt.Errorf("--log-format is text or json, not %q", *format)}
		}
		if s.Level.UnmarshalText([]byte(*level)) != nil {
			return s, usageError{fmt.Errorf("--log-level is debug, info, warn or error, not %q", *level)}
		}
		return s, nil
	}
}
