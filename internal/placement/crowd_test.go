package placement

import (
	"testing"

	"drover/internal/config"
)

func TestAHugeServiceNeitherFloodsANodeNorKeepsOthersOut(t *testing.T) {
	state := State{Nodes: []Node{{Name: "n1"}}, Services: []Service{{Name: "batch", Replicas: 7000}, {Name: "web", Replicas: 2}}}
	outcome, counts := Settle(state), map[string]int{}
	for _, r := range outcome.Replicas {
		counts[r.Service]++
	}
	if counts["batch"] != config.ReplicasPerNode || counts["web"] != 2 {
		t.Errorf("the node runs %v", counts)
	}
	if why := outcome.Waiting[0].Refusals[0].Reason; why != "it is full, with 252 replicas" {
		t.Errorf("the rest wait because %s", why)
	}
}
