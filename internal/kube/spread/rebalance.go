package spread

import (
	"fmt"
	"hash/fnv"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

const (
	maxTries    = 3
	maxMissWait = 6 * time.Hour
	// moveTimeout ends the cluster's wait for one replacement. Its own workload
	// waits for as long as it takes.
	moveTimeout = 2 * time.Minute
)

// A rebalancer decides when to evict. It lets one pod move at a time in the whole
// cluster, so that no two count on the same room.
type rebalancer struct {
	settle   time.Duration
	attempts map[types.UID]attempt // by workload; handed on to the next controller
	nodes    steadiness
	calm     map[types.UID]calm
	moving   struct {
		workload, pod types.UID
		since         time.Time
	}
}

// An attempt is the evictions that have not yet made a workload more even. It
// ends only when the workload is more even than before the first of them, so
// evictions cannot go in circles: unevenness cannot fall for ever.
type attempt struct {
	Situation uint64 `json:"situation"`
	Before    []int  `json:"before"` // the unevenness to beat
	Tries     int    `json:"tries"`  // in this situation
	Misses    int    `json:"misses"` // in all; each doubles the wait
}

// calm is a time in which a workload has been whole, with the same pods.
type calm struct {
	pods    uint64
	since   time.Time
	refused refusal
}

// A refusal is the API's last answer to an eviction, such as a disruption budget's.
type refusal struct {
	reason string
	at     time.Time
	count  int
}

func newRebalancer(settle time.Duration) *rebalancer {
	return &rebalancer{settle: settle, attempts: map[types.UID]attempt{}, nodes: steadiness{}, calm: map[types.UID]calm{}}
}

// next returns the move to make now, if any, and why workloads stay uneven.
func (r *rebalancer) next(now time.Time, c *cluster) (next *move, obstacles map[*workload]string) {
	r.observe(now, c)
	obstacles = map[*workload]string{}
	for _, w := range c.workloads {
		if calm, isCalm := r.calm[w.ref.UID]; !isCalm || now.Sub(calm.since) < r.settle {
			continue
		}
		m, obstacle := r.consider(now, c, w)
		if obstacle != "" {
			obstacles[w] = obstacle
		}
		if next == nil && r.moving.workload == "" {
			next = m
		}
	}
	return next, obstacles
}

func (r *rebalancer) observe(now time.Time, c *cluster) {
	r.nodes.observe(now, c.node)
	before, present := r.calm, map[types.UID]bool{}
	r.calm = map[types.UID]calm{}
	for _, w := range c.workloads {
		uid := w.ref.UID
		present[uid] = true
		if w.invalid != nil || !w.rebalance || !c.whole(w) {
			continue
		}
		if uid == r.moving.workload {
			if slices.ContainsFunc(w.pods, func(pod *corev1.Pod) bool { return pod.UID == r.moving.pod }) {
				continue // the mirror has yet to see it go
			}
			r.moving.workload = ""
		}
		pods := fnv.New64a()
		for _, pod := range w.pods {
			fmt.Fprintln(pods, pod.UID)
		}
		r.calm[uid] = before[uid]
		if before[uid].pods != pods.Sum64() {
			r.calm[uid] = calm{pods: pods.Sum64(), since: now}
		}
	}
	if !present[r.moving.workload] || now.Sub(r.moving.since) > moveTimeout {
		r.moving.workload = ""
	}
	maps.DeleteFunc(r.attempts, func(uid types.UID, _ attempt) bool { return !present[uid] })
}

// consider judges a workload that has been calm for long enough. It may return
// both a move and an obstacle, to ask a disruption budget again.
func (r *rebalancer) consider(now time.Time, c *cluster, w *workload) (*move, string) {
	uid := w.ref.UID
	m, obstacle := c.bestMove(w, func(node string) bool { return r.nodes.steady(node, now, r.settle) })
	if a, found := r.attempts[uid]; found {
		switch situation, unevenness := c.situation(w), c.unevenness(w); {
		case m == nil && obstacle == "", a.Situation == situation && slices.Compare(unevenness, a.Before) < 0:
			delete(r.attempts, uid)
		case a.Situation != situation:
			r.attempts[uid] = attempt{Situation: situation, Before: unevenness, Misses: a.Misses}
		}
	}
	a, calm := r.attempts[uid], r.calm[uid]
	switch {
	case m == nil:
		return nil, obstacle
	case pinned(w) != "":
		return nil, "no pod is evicted, as " + pinned(w)
	case a.Tries >= maxTries:
		return nil, fmt.Sprintf("the scheduler found no better place for %d evicted pods, so no more are evicted until the workload or the nodes change; "+
			"topologySpreadConstraints in the template can steer it", a.Tries)
	case now.Sub(calm.since) < doubled(r.settle, a.Misses, maxMissWait):
		return nil, ""
	case now.Sub(calm.refused.at) < doubled(r.settle, calm.refused.count-1, time.Minute):
		return nil, calm.refused.reason
	}
	return m, calm.refused.reason
}

// begin counts an eviction before it is made, as a miss until it is seen to help.
// Call undo only if it is certain that the pod was not evicted.
func (r *rebalancer) begin(now time.Time, c *cluster, m *move) (undo func()) {
	uid, before := m.workload.ref.UID, maps.Clone(r.attempts)
	a, found := r.attempts[uid]
	if !found {
		a = attempt{Situation: c.situation(m.workload), Before: c.unevenness(m.workload)}
	}
	a.Tries, a.Misses = a.Tries+1, a.Misses+1
	r.attempts[uid], r.moving.workload, r.moving.pod, r.moving.since = a, uid, m.pod.UID, now
	return func() { r.attempts, r.moving.workload = before, "" }
}

// refuse puts off a move that the API did not allow.
func (r *rebalancer) refuse(now time.Time, m *move, reason string) {
	calm := r.calm[m.workload.ref.UID]
	calm.refused = refusal{reason, now, calm.refused.count + 1}
	r.calm[m.workload.ref.UID] = calm
}

// forgetCalm makes every workload wait afresh, after a time without news.
func (r *rebalancer) forgetCalm() { clear(r.calm) }

// situation changes when another try may go better than the last.
func (c *cluster) situation(w *workload) uint64 {
	sum := fnv.New64a()
	fmt.Fprintln(sum, w.replicas, w.revision, w.keys)
	for _, node := range c.nodes {
		if nodeOpen(node) {
			fmt.Fprintln(sum, node.Name)
			for _, key := range w.keys {
				fmt.Fprintln(sum, node.Labels[key])
			}
		}
	}
	return sum.Sum64()
}
