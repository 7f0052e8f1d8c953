package spread

import (
	"strconv"

	corev1 "k8s.io/api/core/v1"

	"drover/internal/config"
	"drover/internal/placement"
)

// service names the one service of a model.
const service = "pods"

// model puts some of a workload's pods to package placement, as ready replicas
// whose Index is their place in pods. It has their nodes, and the others given.
func (c *cluster) model(w *workload, pods []*corev1.Pod, others []*corev1.Node) placement.State {
	// Levels go by number, as a label key may be placement's own word for the node.
	levels := make([]string, len(w.keys))
	for i := range levels {
		levels[i] = strconv.Itoa(i)
	}
	state := placement.State{Services: []placement.Service{{Name: service, Replicas: len(pods), Spread: levels}}}
	known := map[string]bool{}
	add := func(name string) {
		if known[name] {
			return
		}
		labels := make(config.Labels, len(levels))
		for i, key := range w.keys {
			labels[levels[i]] = c.labels(name)[key]
		}
		known[name], state.Nodes = true, append(state.Nodes, placement.Node{Name: name, Labels: labels})
	}
	for _, node := range others {
		add(node.Name)
	}
	for i, pod := range pods {
		add(pod.Spec.NodeName)
		state.Replicas = append(state.Replicas, placement.Replica{Service: service, Index: i, Node: pod.Spec.NodeName, Phase: placement.Ready})
	}
	return state
}

// unevenness has, for each key and then for the node, the sum of the squares of
// the groups' sizes. Every move that placement proposes makes it compare lower.
func (c *cluster) unevenness(w *workload) []int {
	sums, sizes := make([]int, len(w.keys)+1), map[string]int{}
	for _, pod := range w.pods {
		group := ""
		for level := range sums {
			if level < len(w.keys) {
				group += "," + c.labels(pod.Spec.NodeName)[w.keys[level]]
			} else {
				group += "," + pod.Spec.NodeName
			}
			sums[level] += 2*sizes[group] + 1
			sizes[group]++
		}
	}
	return sums
}
