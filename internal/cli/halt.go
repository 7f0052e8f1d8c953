//go:build linux

package cli

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"drover/internal/api"
	"drover/internal/disk"
	"drover/internal/phrase"
	"drover/internal/runner"
)

func newStopReplicasCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "stop-replicas",
		Short: "Stop this machine's replicas before it shuts down",
		Long: `Stop this machine's replicas, each with its drain_timeout and stop_timeout, and wait
until they have ended. They start again when drover next starts here. The packaged
systemd units run this at a shutdown. To move replicas elsewhere, use drain.`,
		Args: cobra.NoArgs,
	}
	data := dataFlag(cmd)
	// The unit passes on the flags of `drover run`, among which --data may be.
	newRunCommand().Flags().VisitAll(func(flag *pflag.Flag) {
		if cmd.Flags().Lookup(flag.Name) == nil {
			flag.Hidden = true
			cmd.Flags().AddFlag(flag)
		}
	})
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if _, err := os.ReadDir(*data); err != nil {
			return fmt.Errorf("reading the node's data folder: %w", err)
		}
		keeper, err := disk.Dial(cmd.Context(), filepath.Join(*data, api.SocketName))
		if err == nil {
			keeper.Close()
		}
		stopped, err := runner.Halt(cmd.Context(), *data, err == nil)
		fmt.Fprintf(cmd.OutOrStdout(), "stopped %s\n", phrase.Count(stopped, "replica"))
		return err
	}
	return cmd
}
