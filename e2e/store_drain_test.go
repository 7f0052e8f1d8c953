package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"drover/internal/api"
	"drover/internal/lab/labtest"
)

func storedOnTwo(t *testing.T) (h *herd, voter, learner *node) {
	h = stored(t, plan{size: 2, config: oneAddress})
	voter = h.withRole(h.awaitStore(1, 1), api.StoreVoter)[0]
	return h, voter, h.except(voter)[0]
}

func (n *node) reboot() {
	n.PowerOff()
	n.PowerOn()
	n.start()
}

func TestTwoNodesRebootInTurnAndTheStoreStaysUp(t *testing.T) {
	h, first, second := storedOnTwo(t)
	credentials := first.credentials()
	for _, n := range []*node{first, second} {
		other := h.except(n)[0]
		writes := h.outsider(credentials, other).write()
		says(t, other.cli("drain", n.Name), "the store's vote moved from "+n.Name+" to "+other.Name)
		n.PowerOff()
		writes.flows()
		n.PowerOn()
		n.start()
		h.awaitStore(1, 1)
		other.awaitState(n, api.NodeDrained)
		other.cli("resume", n.Name)
		writes.noneLost()
		writes.Stop()
	}

	// With nobody to take it, the vote stays, and moves once somebody can.
	first.cli("drain", second.Name)
	says(t, first.cli("drain", first.Name), first.Name+" is drained")
	if voters := h.withRole(h.awaitStore(1, 1), api.StoreVoter); voters[0] != first {
		t.Fatalf("the vote has moved to %s, which is drained", voters[0])
	}
	first.cli("resume", second.Name)
	first.awaitStatus("the vote to move", func(s api.Status) bool { return slices.Equal(h.withRole(s, api.StoreVoter), []*node{second}) })
}

func TestAPowerCutWhileTheOnlyVoteMovesLosesNoWrite(t *testing.T) {
	for name, c := range map[string]struct{ heirDies, afterRemoval bool }{
		"of the drained node, while both vote": {false, false},
		"of the heir, while both vote":         {true, false},
		"of the drained node, once it is out":  {false, true},
		"of the heir, once it votes alone":     {true, true},
	} {
		t.Run(name, func(t *testing.T) {
			h, drained, heir := storedOnTwo(t)
			writes := h.outsider(drained.credentials(), h.nodes...).write()
			writes.flows()
			command := make(chan struct{})
			go func() {
				defer close(command)
				_, _ = drained.drover.CLI("drain", "--timeout=1s", drained.Name) // which the power cut may end
			}()
			labtest.Eventually(t, "the vote to be on its way", func() bool {
				voters := h.withRole(heir.status(), api.StoreVoter)
				return slices.Contains(voters, heir) && (!c.afterRemoval || len(voters) == 1)
			})
			victim := map[bool]*node{false: drained, true: heir}[c.heirDies]
			victim.reboot()
			<-command
			heir.awaitStatus("the heir to vote alone", func(s api.Status) bool { return slices.Equal(h.withRole(s, api.StoreVoter), []*node{heir}) })
			h.awaitStore(1, 1)
			writes.noneLost()
		})
	}
}

func TestTheFormerVoterCanRecoverBeforeItHasANewCopy(t *testing.T) {
	h, drained, heir := storedOnTwo(t)
	credentials := drained.credentials()
	h.outsider(credentials, drained).put("before", "the drain")
	heir.cli("drain", drained.Name)
	drained.awaitStatus("its data to be set aside", func(api.Status) bool {
		kept, _ := filepath.Glob(filepath.Join(drained.drover.DataDir(), "store/kept/*-removed"))
		return len(kept) > 0
	})
	heir.PowerOff()
	drained.kill()
	copies, err := filepath.Glob(filepath.Join(drained.drover.DataDir(), "store/etcd-*"))
	must(t, err)
	for _, folder := range copies {
		must(t, os.RemoveAll(folder))
	}
	drained.start()
	drained.awaitWarning("store-no-quorum", nil)
	drained.cli("store", "recover", "--yes")
	h.outsider(credentials, drained).expect("before", "the drain")
}
