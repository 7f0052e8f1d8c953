package placement

import (
	"cmp"
	"slices"
	"strings"

	"drover/internal/config"
	"drover/internal/order"
)

const none int32 = -1

// A ranking orders the nodes for one service at a time: by how many of its
// replicas their zone has, and so on down its spread. It is a tournament over
// the nodes in the order of the hierarchy, so each group is one run of leaves.
type ranking struct {
	nodes   []*node
	levels  []level
	leaf    []int32 // by node: its place among the leaves
	winners []int32 // vertex v has the children 2v and 2v+1; the second half are the leaves
	service string  // whose turn it is
	played  bool    // winners is up to date
}

type level struct {
	of          []int32 // by node: its group
	count       []int32 // by group
	first, last []int32 // by group: its leaves
}

// ranking returns the ranking for a service's spread, with no replica counted.
func (c *cluster) ranking(service string, spread []string) *ranking {
	if i := slices.Index(spread, config.NodeLabel); i >= 0 {
		spread = spread[:i]
	}
	key := strings.Join(spread, "\x00")
	if c.rankings[key] == nil {
		var groupings []*grouping
		for _, label := range append(slices.Clip(spread), config.NodeLabel) {
			groupings = append(groupings, c.grouping(label))
		}
		c.rankings[key] = newRanking(c.nodes, groupings)
	}
	k := c.rankings[key]
	for _, l := range k.levels {
		clear(l.count)
	}
	k.service, k.played = service, false
	return k
}

func newRanking(nodes []*node, groupings []*grouping) *ranking {
	width := 1
	for width < len(nodes) {
		width *= 2
	}
	k := &ranking{
		nodes: nodes, levels: make([]level, len(groupings)), leaf: make([]int32, len(nodes)),
		winners: slices.Repeat([]int32{none}, 2*width),
	}
	compare := func(a, b *node, depth int) (order int) {
		for _, g := range groupings[:depth] {
			order = cmp.Or(order, cmp.Compare(g.of[a.id], g.of[b.id]))
		}
		return order
	}
	sorted := slices.SortedFunc(slices.Values(nodes), func(a, b *node) int { return compare(a, b, len(groupings)) })
	for depth := range k.levels {
		l := &k.levels[depth]
		l.of = make([]int32, len(nodes))
		for i, n := range sorted {
			at := int32(width + i)
			if i == 0 || compare(sorted[i-1], n, depth+1) != 0 {
				l.count, l.first, l.last = append(l.count, 0), append(l.first, at), append(l.last, at)
			}
			group := len(l.count) - 1
			l.of[n.id], l.last[group], k.leaf[n.id] = int32(group), at, at
		}
	}
	return k
}

// compare is negative if one more replica on a leaves the service more even
// than one more on b.
func (k *ranking) compare(a, b int32) int {
	for i := range k.levels {
		l := &k.levels[i]
		if d := l.count[l.of[a]] - l.count[l.of[b]]; d != 0 {
			return int(d)
		}
	}
	return 0
}

// prefer is compare, but puts the nodes last that would run the service badly.
func (k *ranking) prefer(a, b int32) int {
	if x, y := k.nodes[a].Reluctant[k.service] != "", k.nodes[b].Reluctant[k.service] != ""; x != y {
		return order.FalseFirst(x, y)
	}
	return k.compare(a, b)
}

// change is what a move does to the unevenness of each level, for a replica
// that is not counted at the moment. Lower is better.
func (k *ranking) change(from, to int32) []int32 {
	change := make([]int32, len(k.levels))
	for i, l := range k.levels {
		change[i] = l.count[l.of[to]] - l.count[l.of[from]]
	}
	return change
}

func (k *ranking) better(a, b int32) int32 {
	if a == none || b == none {
		return max(a, b)
	}
	x, y := k.nodes[a], k.nodes[b]
	if x.Unsteady != y.Unsteady {
		if x.Unsteady {
			return b
		}
		return a
	}
	if d := k.prefer(a, b); d < 0 || d == 0 && (x.load < y.load || x.load == y.load && a < b) {
		return a
	}
	return b
}

// play holds the tournament among the open nodes of a selection, unless it stands.
func (k *ranking) play(where *selection) {
	if k.played {
		return
	}
	k.played = true
	for i, n := range k.nodes {
		k.winners[k.leaf[i]] = n.id
		if !where.has[i] || n.Down || n.Drained {
			k.winners[k.leaf[i]] = none
		}
	}
	for v := len(k.winners)/2 - 1; v > 0; v-- {
		k.winners[v] = k.better(k.winners[2*v], k.winners[2*v+1])
	}
}

func (k *ranking) replay(leaf int32) {
	for v := leaf / 2; v > 0 && k.played; v /= 2 {
		k.winners[v] = k.better(k.winners[2*v], k.winners[2*v+1])
	}
}

// count adds replicas to a node. The order within a group is unchanged by the
// group's count, so only matches across its two edges are played again.
func (k *ranking) count(n *node, delta int32) {
	for _, l := range k.levels {
		l.count[l.of[n.id]] += delta
	}
	k.replay(k.leaf[n.id])
	for _, l := range slices.Backward(k.levels[:len(k.levels)-1]) {
		k.replay(l.first[l.of[n.id]])
		k.replay(l.last[l.of[n.id]])
	}
}

// A verdict is a search's opinion of one node.
type verdict int

const (
	accept verdict = iota
	pass           // not this time
	drop           // not until the next tournament
	enough         // neither this node nor any that ranks lower
)

// best returns the highest node that judge accepts, or nil.
func (k *ranking) best(judge func(*node) verdict) *node {
	found := none
	// judged says that the winner of v has been turned down further up.
	var visit func(v int, judged bool)
	visit = func(v int, judged bool) {
		top := k.winners[v]
		if top == none || k.better(top, found) != top {
			return
		}
		if !judged {
			switch judge(k.nodes[top]) {
			case accept:
				found = top
				return
			case enough:
				return
			case drop:
				k.winners[k.leaf[top]] = none
				k.replay(k.leaf[top])
				visit(v, false)
				return
			}
		}
		if 2*v < len(k.winners) {
			visit(2*v, k.winners[2*v] == top)
			visit(2*v+1, k.winners[2*v+1] == top)
		}
	}
	visit(1, false)
	if found == none {
		return nil
	}
	return k.nodes[found]
}
