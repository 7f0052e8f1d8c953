package e2e

import (
	"errors"
	"testing"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
)

// By itself etcd lets such a write run into its timeout, and then names no cause:
// by then the election is too long ago.
func TestAWriteSentToADeadLeaderFailsWithTheElection(t *testing.T) {
	h := stored(t, plan{})
	leader := h.named(h.nodes[0].status().Store.Leader)
	follower := h.except(leader)[0]
	w := h.outsider(follower.credentials(), follower).write()
	w.flows()
	leader.PowerOff()
	w.noneLost()
	for _, err := range w.Failures() {
		if !errors.Is(err, rpctypes.ErrTimeoutDueToLeaderFail) {
			t.Errorf("a write failed with %v", err)
		}
	}
}
