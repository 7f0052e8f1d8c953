package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"drover/internal/api"
	"drover/internal/version"
)

func newMoveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "move ADDRESS [NODE]",
		Short: "Move a floating address, keeping its connections",
		Long: `Move a floating address to NODE, or to its first standby. Established
connections stay with the old holder until they end or drain_timeout passes.`,
		Args: cobra.RangeArgs(1, 2),
	}
	return action(cmd, func(args []string) (string, error) {
		move, err := ask(cmd, api.PostMove, api.MoveRequest{Address: args[0], To: strings.Join(args[1:], "")})
		return describeMove(move), err
	})
}

func describeMove(m api.Move) string {
	if m.From == m.To {
		return fmt.Sprintf("%s is already on %s", m.Address, m.To)
	}
	return fmt.Sprintf("%s moved from %s to %s", m.Address, m.From, m.To)
}

func newUpgradeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "upgrade",
		Short: "Switch this node to a new binary, keeping its connections",
		Long: `Switch this machine's node to the binary that is now at the path it was started
from. No connection breaks, no address moves, and the config stays as it is. If
the new binary fails to start, the old one serves on.`,
		Args: cobra.NoArgs,
	}
	return action(cmd, func([]string) (string, error) {
		before, after, err := clientOf(cmd).Upgrade(cmd.Context())
		return fmt.Sprintf("upgraded from %s to %s", before.Version, after.Version), err
	})
}

func newVersionCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "version", Short: "Print this binary's version", Args: cobra.NoArgs}
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *asJSON {
			return writeJSON(cmd.OutOrStdout(), struct {
				Version string `json:"version"`
			}{version.String()})
		}
		_, err := fmt.Fprintln(cmd.OutOrStdout(), "drover", version.String())
		return err
	}
	return cmd
}
