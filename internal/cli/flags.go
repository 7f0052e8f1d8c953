package cli

import (
	"cmp"
	"os"

	"github.com/spf13/cobra"

	"drover/internal/api"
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

// clientFlag adds --data and --server to a command, and returns what connects to that node.
func clientFlag(cmd *cobra.Command) func() *api.Client { return serverFlag(cmd, dataFlag(cmd)) }
