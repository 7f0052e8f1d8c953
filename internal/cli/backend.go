package cli

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"drover/internal/admin"
	"drover/internal/api"
)

func newBackendCommand() *cobra.Command {
	return parent("backend", "Take backends out of service on every node, and put them back", "say what to do: drain or resume",
		newBackendDrainCommand(), newBackendResumeCommand())
}

// backendRequest reads [BALANCER] BACKEND, or BALANCER/BACKEND.
func backendRequest(args []string) api.BackendRequest {
	if len(args) == 2 {
		return api.BackendRequest{Balancer: args[0], Backend: args[1]}
	}
	if i := strings.LastIndexByte(args[0], '/'); i > 0 {
		return api.BackendRequest{Balancer: args[0][:i], Backend: args[0][i+1:]}
	}
	return api.BackendRequest{Backend: args[0]}
}

func newBackendDrainCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "drain [BALANCER] BACKEND",
		Short: "Give a backend no new connections, until it is resumed",
		Long: `Give a backend no new connections, on any node. Those that it has stay. BACKEND
is its name or its address, with or without the port. With no BALANCER, it is
drained in all that have it. It stays drained, through reloads, failovers and
restarts, until "drover backend resume". Both need the store's quorum.`,
		Args: cobra.RangeArgs(1, 2),
	}
	wait := cmd.Flags().Bool("wait", false, "also wait until its connections have ended on every node")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		request := backendRequest(args)
		request.State = api.AdminDrain
		result, err := ask(cmd, api.PostBackend, request)
		if err == nil && *wait {
			err = awaitUnused(cmd.Context(), clientOf(cmd), result.Changed)
		}
		if err == nil {
			writeBackendResult(cmd, result, "is drained")
		}
		return err
	}
	return onNode(cmd)
}

func newBackendResumeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "resume [BALANCER] BACKEND",
		Short: "Put a backend back, with the weight that the config gives it",
		Args:  cobra.RangeArgs(1, 2),
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		request := backendRequest(args)
		request.State, request.Weight = api.AdminReady, new(api.ConfiguredWeight)
		result, err := ask(cmd, api.PostBackend, request)
		if err == nil {
			writeBackendResult(cmd, result, "takes connections again")
		}
		return err
	}
	return onNode(cmd)
}

func writeBackendResult(cmd *cobra.Command, result api.BackendResult, outcome string) {
	for _, ref := range result.Changed {
		say(cmd.OutOrStdout(), "%s: %s %s", ref.Pool, ref.Backend, outcome)
	}
	for _, lag := range result.Behind {
		say(cmd.ErrOrStderr(), "not yet in effect on %s: %s", lag.Node, lag.Reason)
	}
}

func awaitUnused(ctx context.Context, client *api.Client, refs []api.BackendRef) error {
	for {
		status, err := client.Status(ctx)
		if err != nil {
			return err
		}
		// A node that is up but does not answer may have connections too.
		busy := slices.ContainsFunc(status.Nodes, func(n api.Node) bool {
			if n.State == api.NodeDown {
				return false
			}
			stats, err := api.Do(ctx, client, api.PostStats, api.StatsRequest{Node: n.Name})
			if err == nil && !uses(stats, refs) {
				return false
			}
			reportProgress(ctx, "waiting for its connections through %s to end", n.Name)
			return true
		})
		if !busy {
			return nil
		}
		time.Sleep(250 * time.Millisecond)
	}
}

func uses(stats api.Stats, refs []api.BackendRef) bool {
	for _, pool := range stats.Pools {
		for _, b := range pool.Backends {
			if b.Connections > 0 && slices.ContainsFunc(refs, func(r api.BackendRef) bool { return r.Pool == pool.Name && r.Fits(b) }) {
				return true
			}
		}
	}
	return false
}

func newStatsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "stats [NODE]",
		Short: "Print a node's counters, as CSV with HAProxy's columns",
		Long: `Print the counters of every balancer and backend on NODE, or on this node, as
CSV with the columns of HAProxy's "show stat".`,
		Args: cobra.MaximumNArgs(1),
	}
	return query(cmd, func(args []string) (api.Stats, error) {
		ctx, cancel := context.WithTimeout(cmd.Context(), 15*time.Second)
		defer cancel()
		return api.Do(ctx, clientOf(cmd), api.PostStats, api.StatsRequest{Node: strings.Join(args, "")})
	}, admin.WriteCSV)
}
