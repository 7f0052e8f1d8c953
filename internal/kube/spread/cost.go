package spread

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"sort"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"drover/internal/kube"
	"drover/internal/placement"
)

// Costs are positive, so that a pod which has none yet goes first, and far
// apart, so that a new pod fits between two without a change to either.
const (
	firstCost = 1_000_000
	costGap   = 1_000
)

// A price is a deletion cost to write.
type price struct {
	pod  *corev1.Pod
	cost int
}

// prices lists the costs that must change for every scale-down of the workload
// to stay even.
func (c *cluster) prices(w *workload) (changes []price) {
	if w.ref.Kind == "StatefulSet" {
		return nil // it shrinks by ordinal
	}
	sets := map[types.UID][]*corev1.Pod{} // Kubernetes compares costs within a ReplicaSet
	for _, pod := range w.pods {
		if pod.Spec.NodeName != "" {
			sets[kube.Owner(pod)] = append(sets[kube.Owner(pod)], pod)
		}
	}
	for _, uid := range slices.Sorted(maps.Keys(sets)) {
		order := slices.DeleteFunc(c.removalOrder(w, sets[uid]), volunteered)
		have := make([]int, len(order))
		for i, pod := range order {
			if !overwritten(pod) && pod.Annotations[ownCost] != "" {
				have[i] = costOf(pod)
			}
		}
		for i, cost := range rising(have) {
			if cost != have[i] {
				changes = append(changes, price{order[i], cost})
			}
		}
	}
	return changes
}

// costOf reads a pod's cost as Kubernetes does.
func costOf(pod *corev1.Pod) int {
	cost, err := strconv.ParseInt(pod.Annotations[corev1.PodDeletionCost], 10, 32)
	if err != nil {
		return 0
	}
	return int(cost)
}

// volunteered reports whether somebody else has marked the pod to go first.
func volunteered(pod *corev1.Pod) bool { return costOf(pod) < 0 }

// overwritten reports whether somebody has changed a cost that drover wrote.
func overwritten(pod *corev1.Pod) bool {
	own := pod.Annotations[ownCost]
	return own != "" && own != pod.Annotations[corev1.PodDeletionCost]
}

// tier is what counts before drover's costs: a ReplicaSet removes all pods of a
// lower tier first.
func tier(pod *corev1.Pod) int {
	tier := 0 // pending
	switch {
	case pod.Status.Phase == corev1.PodUnknown:
		tier = 2
	case pod.Status.Phase == corev1.PodRunning && !kube.PodReady(pod):
		tier = 4
	case pod.Status.Phase == corev1.PodRunning:
		tier = 6
	}
	if volunteered(pod) {
		return tier
	}
	return tier + 1
}

// removalOrder is the most even order in which a ReplicaSet can be made to
// remove its pods.
func (c *cluster) removalOrder(w *workload, pods []*corev1.Pod) (order []*corev1.Pod) {
	// Among equals placement removes the last, so an order that is right stays.
	slices.SortStableFunc(pods, func(a, b *corev1.Pod) int { return cmp.Or(tier(b)-tier(a), cmp.Compare(costOf(b), costOf(a))) })
	for len(pods) > 0 {
		lowest := tier(pods[len(pods)-1])
		staying := slices.IndexFunc(pods, func(pod *corev1.Pod) bool { return tier(pod) == lowest })
		// placement first removes the unready replicas that their nodes cannot run.
		state, unable := c.model(w, pods, nil), map[string]string{service: "Kubernetes removes it first"}
		for i := range state.Nodes {
			state.Nodes[i].Unable = unable
		}
		for i := staying; i < len(pods); i++ {
			state.Replicas[i].Phase = placement.Unready
		}
		for _, replica := range placement.RemovalOrder(state, service)[:len(pods)-staying] {
			order = append(order, pods[replica.Index])
		}
		pods = pods[:staying]
	}
	return order
}

// rising returns positive, strictly rising costs that keep as many as they can
// of those in have, where 0 is none. Each change is a write to the API.
func rising(have []int) []int {
	costs := make([]int, len(have))
	for _, i := range longestRise(have) {
		costs[i] = have[i]
	}
	for from := 0; from < len(costs); from++ {
		to := from
		for to < len(costs) && costs[to] == 0 {
			to++
		}
		slots := to - from + 1
		var low, high int // the costs on both sides of the run
		switch {
		case from == 0 && to == len(costs):
			low, high = firstCost-costGap, firstCost+(slots-1)*costGap
		case from == 0:
			low, high = max(0, costs[to]-slots*costGap), costs[to]
		case to == len(costs):
			low = costs[from-1]
			high = low + min(slots*costGap, math.MaxInt32-low)
		default:
			low, high = costs[from-1], costs[to]
		}
		step := (high - low) / slots
		if step == 0 && to > from {
			return rising(make([]int, len(have))) // no room is left
		}
		for ; from < to; from++ {
			low += step
			costs[from] = low
		}
	}
	return costs
}

// longestRise finds the places of a longest strictly rising run of positive
// values, with gaps allowed, last first.
func longestRise(values []int) (places []int) {
	var ends []int // by length: where the run that ends lowest does so
	before := make([]int, len(values))
	for i, value := range values {
		if value <= 0 {
			continue
		}
		length := sort.Search(len(ends), func(k int) bool { return values[ends[k]] >= value })
		before[i] = -1
		if length > 0 {
			before[i] = ends[length-1]
		}
		if length == len(ends) {
			ends = append(ends, i)
		}
		ends[length] = i
	}
	if len(ends) > 0 {
		for i := ends[len(ends)-1]; i >= 0; i = before[i] {
			places = append(places, i)
		}
	}
	return places
}
