package spread

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"drover/internal/phrase"
	"drover/internal/placement"
)

// A move is a pod to evict, and a better node that would take its replacement.
// The scheduler may well choose another.
type move struct {
	workload *workload
	pod      *corev1.Pod
	to       string
}

// bestMove finds the move that does most for a whole workload's spread. With no
// move and no obstacle, the workload is as even as the nodes meant for it allow.
func (c *cluster) bestMove(w *workload, steady func(node string) bool) (best *move, obstacle string) {
	// Among equals placement moves the last: the one that a scale-down would take.
	pods := slices.SortedStableFunc(slices.Values(w.pods), func(a, b *corev1.Pod) int { return cmp.Compare(costOf(b), costOf(a)) })
	if len(pods) < 2 {
		return nil, ""
	}
	state := c.model(w, pods, meantFor(pods[0], c.nodes))
	// Whether a node fits depends on which pod leaves, and that on which nodes fit.
	// Each pass rules out the node that it proposed, or is the last.
	for {
		decision := placement.Decide(state)
		if len(decision.Steps) == 0 {
			return nil, explain(decision.Notes)
		}
		step := decision.Steps[0]
		m := &move{w, pods[step.Index], step.Node}
		fit := c.fit(w, m.pod)
		refusal := func(name string) string {
			if reason := fit(c.node[name]); reason != "" || steady(name) {
				return reason
			}
			return "has not been ready for long enough"
		}
		if refusal(m.to) == "" {
			return m, ""
		}
		for i, node := range state.Nodes {
			if node.Unable != nil {
				continue
			}
			if reason := refusal(node.Name); reason != "" {
				state.Nodes[i].Unable = map[string]string{service: reason}
			}
		}
	}
}

// meantFor leaves out the nodes that the pod's author has left out, and those
// that are kept for others. Their being empty is no skew.
func meantFor(pod *corev1.Pod, nodes []*corev1.Node) []*corev1.Node {
	required := nodeaffinity.GetRequiredNodeAffinity(pod)
	return slices.DeleteFunc(slices.Clone(nodes), func(node *corev1.Node) bool {
		matches, _ := required.Match(node)
		_, kept := untolerated(pod, node, func(t *corev1.Taint) bool {
			return !strings.HasPrefix(t.Key, "node.kubernetes.io/") // those tell of a passing condition
		})
		return !matches || kept
	})
}

func explain(notes []placement.Note) string {
	const shown = 3
	for _, note := range notes {
		reasons := phrase.Each(note.Refusals, func(r placement.Refusal) string { return r.Node + " " + r.Reason })
		if len(reasons) > 0 {
			return "no better node takes a pod: " + strings.Join(phrase.AtMost(shown, reasons), ", ")
		}
	}
	return ""
}
