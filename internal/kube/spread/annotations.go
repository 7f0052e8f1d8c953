// Package spread keeps Kubernetes workloads evenly spread over nodes and zones.
// It writes pod deletion costs ahead, so that any scale-down stays even, and
// evicts a pod where a better node fits. Package placement makes both choices.
//
// Only controller.go, watch.go, actions.go and events.go do I/O or read the clock.
package spread

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
)

const (
	// Annotation opts a workload in. Its value is node label keys, widest first.
	Annotation = "drover/spread"
	// RebalanceAnnotation forbids evictions, if its value is "false".
	RebalanceAnnotation = "drover/rebalance"

	// ownCost repeats the deletion cost that drover wrote on a pod, to tell it
	// from anybody else's.
	ownCost            = "drover/deletion-cost"
	deploymentRevision = "deployment.kubernetes.io/revision"

	maxKeys = 8
)

// parseKeys reads the value of Annotation.
func parseKeys(value string) ([]string, error) {
	keys := strings.SplitN(value, ",", maxKeys+1)
	if len(keys) > maxKeys {
		return nil, fmt.Errorf("%s has more than %d keys", Annotation, maxKeys)
	}
	for i := range keys {
		keys[i] = strings.TrimSpace(keys[i])
		if len(validation.IsQualifiedName(keys[i])) > 0 {
			return nil, fmt.Errorf("%s: %.80q is not a node label key; write keys with commas between them, such as zone,kubernetes.io/hostname",
				Annotation, keys[i])
		}
		if slices.Contains(keys[:i], keys[i]) {
			return nil, fmt.Errorf("%s has %s twice", Annotation, keys[i])
		}
	}
	return keys, nil
}
