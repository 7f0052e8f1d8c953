package placement

import (
	"fmt"

	"drover/internal/config"
)

const (
	// fewReplicas is how many of a service a crowded node still takes, so that a large
	// service cannot keep the others out.
	fewReplicas = 10
	// mostReplicas is what a node's report has room for.
	mostReplicas = 1000
)

// crowded says why a node takes no further replica of the service.
func (t *turn) crowded(n *node) objection {
	if len(n.copies) < config.ReplicasPerNode {
		return nil
	}
	all, own := 0, 0
	for _, r := range n.copies {
		if r.planned() {
			all++
		}
		if r.planned() && r.service == t.service {
			own++
		}
	}
	if all < config.ReplicasPerNode || own < fewReplicas && all < mostReplicas {
		return nil
	}
	return func() string { return fmt.Sprintf("it is full, with %d replicas", all) }
}
