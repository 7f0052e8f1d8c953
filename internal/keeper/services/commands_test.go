package services

import (
	"testing"

	"drover/internal/api"
	"drover/internal/store/wire"
)

func TestOnlyWorkingVotersAreLeft(t *testing.T) {
	var nodes []api.Node
	var voters []wire.Voter
	for _, name := range []string{"lost", "down", "disk full", "well"} {
		nodes = append(nodes, api.Node{ID: "id of " + name, Name: name, State: api.NodeUp, Store: api.StoreVoter})
		voters = append(voters, wire.Voter{ID: "id of " + name, Name: name, Up: name != "disk full"})
	}
	nodes[1].State = api.NodeDown
	nodes = append(nodes, api.Node{ID: "id of learner", Name: "learner", State: api.NodeUp, Store: api.StoreLearner})
	if left := votesLeft(nodes, voters, []string{"lost"}); left != 1 {
		t.Errorf("%d votes are left", left)
	}
}
