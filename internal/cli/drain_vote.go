package cli

import (
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"drover/internal/api"
	"drover/internal/escape"
)

// awaitVote waits until the store can do without a drained node that had its only vote,
// and until that node is a learner, which can take the vote back.
func awaitVote(cmd *cobra.Command, node string, timeout time.Duration) error {
	var alone, frozen spell
	for deadline := time.Now().Add(timeout); ; time.Sleep(drainPoll) {
		status, err := clientOf(cmd).Status(cmd.Context())
		if err != nil || len(status.Nodes) == 1 || status.Store.Voters > 2 {
			return err
		}
		has := func(role api.StoreRole) bool {
			return slices.ContainsFunc(status.Nodes, func(n api.Node) bool { return n.Name == node && n.Store == role })
		}
		heir := slices.ContainsFunc(status.Nodes, func(n api.Node) bool { return n.State == api.NodeUp && n.Store != api.StoreNone })
		leases := slices.ContainsFunc(status.Addresses, func(a api.Address) bool { return slices.Contains(a.Voters, node) })
		moved, late := status.Store.Quorum && !has(api.StoreVoter) && !leases, time.Now().After(deadline)
		hopeless := alone.lasts(!moved && !heir, lastingAfter)
		hopeless = frozen.lasts(!status.Store.Quorum, unheardFor) || hopeless
		switch {
		case moved && (late || has(api.StoreLearner)):
			say(cmd.OutOrStdout(), "the store's vote moved from %s to %s", node, status.Store.Leader)
			return nil
		case hopeless:
			say(cmd.ErrOrStderr(), "%s keeps its vote in the store, as no other node can take it; changes freeze while it is down", node)
			return nil
		case late && heir:
			return fmt.Errorf("%s is drained, but the store still needs its vote; see `drover status`, and drain it again", escape.Printable(node))
		}
		reportProgress(cmd.Context(), "waiting for the store's vote to leave %s", node)
	}
}
