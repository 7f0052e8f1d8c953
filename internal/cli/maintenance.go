package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"drover/internal/api"
	"drover/internal/escape"
	"drover/internal/phrase"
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

func newDrainCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "drain NODE",
		Short: "Move everything off a node, until it is resumed",
		Long: `Move a node's addresses and replicas to other nodes, keeping their connections.
The node stays drained, also across a restart, until "drover resume". It still
takes an address that no other node can serve, and keeps a service's last ready
replica. Replicas with data stop in place.`,
		Args: cobra.ExactArgs(1),
	}
	wait := cmd.Flags().Bool("wait", false, "also wait until its connections have ended")
	return action(cmd, func(args []string) (string, error) {
		result, err := ask(cmd, api.PostDrain, api.DrainRequest{Node: args[0]})
		if err != nil {
			return "", err
		}
		for _, move := range result.Moves {
			say(cmd.OutOrStdout(), "%s", describeMove(move))
		}
		for _, name := range result.Kept {
			say(cmd.ErrOrStderr(), "%s stays on %s, as no other node can serve it", name, result.Node)
		}
		err = awaitEviction(cmd, result.Node)
		if err == nil && *wait {
			err = awaitDrained(cmd.Context(), clientOf(cmd), result.Node)
		}
		return result.Node + " is drained", err
	})
}

func awaitDrained(ctx context.Context, client *api.Client, node string) error {
	// A node that does not answer for its status shows as plain "up".
	const patience = 10 * time.Second
	for heard := time.Now(); time.Since(heard) < patience; time.Sleep(200 * time.Millisecond) {
		status, err := client.Status(ctx)
		if err != nil {
			return err
		}
		is := func(state api.NodeState) bool {
			return slices.ContainsFunc(status.Nodes, func(n api.Node) bool { return n.Name == node && n.State == state })
		}
		if is(api.NodeDrained) {
			return nil
		} else if is(api.NodeDraining) {
			heard = time.Now()
			reportProgress(ctx, "waiting for %s on %s to end", phrase.Count(connectionsLeft(status, node), "connection"), node)
		}
	}
	return fmt.Errorf("%s no longer says that it is draining; see `drover status`", escape.Printable(node))
}

func connectionsLeft(status api.Status, node string) (count int) {
	for _, a := range status.Addresses {
		for _, d := range a.Draining {
			if d.Node == node {
				count += d.Connections
			}
		}
	}
	return count
}

func newResumeCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "resume NODE", Short: "Let a drained node take part again", Args: cobra.ExactArgs(1)}
	return action(cmd, func(args []string) (string, error) {
		result, err := ask(cmd, api.PostDrain, api.DrainRequest{Node: args[0], Resume: true})
		return result.Node + " takes part again", err
	})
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
