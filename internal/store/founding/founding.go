// Package founding decides which cluster a node belongs to. It is pure.
//
// The founders choose one of themselves, who proposes a cluster ID. Each of the
// others promises it, on disk, and the proposer founds the store once it has
// seen every promise. A promise binds until its proposer, still blank, shows a
// later round, so old news can delay a founding but never cause a second one.
package founding

import (
	"fmt"
	"slices"
	"strings"

	"drover/internal/phrase"
)

// Cluster identifies a store. The zero value is a blank node's.
type Cluster struct {
	ID         string `json:"id"`
	Generation int64  `json:"generation"` // raised by every restore and recovery
	Token      string `json:"token"`      // random for each generation
}

// Blank reports whether there is no cluster.
func (c Cluster) Blank() bool { return c.ID == "" }

// Promise is a node's word to help found one cluster and no other.
type Promise struct {
	Cluster  string `json:"cluster"`
	Proposer string `json:"proposer"`
	Round    int64  `json:"round"`
	Founders string `json:"founders"` // their IDs, sorted
}

// Standing is what a node keeps on disk, and tells the others only once it is there.
type Standing struct {
	Cluster Cluster `json:"cluster,omitzero"`
	Promise Promise `json:"promise,omitzero"`
	Round   int64   `json:"round,omitempty"` // of its own proposals; only rises
}

// Node is a node that is up, as it last described itself.
type Node struct {
	Standing
	ID, Name string
	Seeds    []string // the entries of `nodes` that mean this node
	Eligible bool     // may run the store
	Silent   bool     // has not described itself
	Absorbed []string // the IDs of the stores that its own has taken over
}

// Rule is the config's `nodes`: a list, or else a count.
type Rule struct {
	Seeds []string
	Count int
}

// Decision is the standing that a node is to take.
type Decision struct {
	Standing
	Found  bool   // this node starts the store as its first voter
	Reason string // what a node that stays blank waits for
}

// Decide returns the next standing of self. fresh is a new random ID.
func Decide(self Node, others []Node, rule Rule, fresh string) Decision {
	if !self.Cluster.Blank() {
		return Decision{Standing: Standing{Cluster: newest(self.Cluster, others), Round: self.Round}}
	}
	wait := func(reason string) Decision { return Decision{Standing: self.Standing, Reason: reason} }
	var living Cluster
	for _, node := range others {
		switch {
		case node.Cluster.Blank():
		case living.Blank():
			living = node.Cluster
		case living.ID != node.Cluster.ID:
			return wait("the other nodes belong to two different stores, and this node joins neither until they are one")
		}
	}
	if !living.Blank() {
		return Decision{Standing: Standing{Cluster: newest(living, others), Round: self.Round}}
	}
	if promise := self.Promise; promise.Proposer != "" && promise.Proposer != self.ID {
		i := slices.IndexFunc(others, func(n Node) bool { return n.ID == promise.Proposer })
		if i < 0 || others[i].Round <= promise.Round {
			return wait("waiting for the node that began to found the store")
		}
		self.Promise = Promise{}
	}
	founders, missing := rule.founders(append([]Node{self}, others...))
	if missing != "" {
		return wait(missing)
	}
	return agree(self, founders, fresh)
}

// agree takes one step among founders that are all present and blank.
func agree(self Node, founders []Node, fresh string) Decision {
	ids := phrase.Each(founders, func(n Node) string { return n.ID })
	set := strings.Join(ids, ",")
	proposer := founders[max(0, slices.IndexFunc(founders, func(n Node) bool { return n.Eligible }))]
	next := Decision{Standing: self.Standing, Reason: "the founders are agreeing on a cluster ID"}
	proposed := self.Promise.Proposer == self.ID
	switch {
	case proposed && (proposer.ID != self.ID || self.Promise.Founders != set):
		next.Promise, next.Round = Promise{}, self.Round+1
	case proposed:
		if !slices.ContainsFunc(founders, func(n Node) bool { return n.Promise != self.Promise }) {
			cluster := Cluster{ID: self.Promise.Cluster, Generation: 1, Token: fresh}
			return Decision{Standing: Standing{Cluster: cluster, Round: self.Round}, Found: true}
		}
	case proposer.ID == self.ID:
		next.Round++
		next.Promise = Promise{Cluster: fresh, Proposer: self.ID, Round: next.Round, Founders: set}
	case proposer.Promise.Proposer == proposer.ID && proposer.Promise.Founders == set && slices.Contains(ids, self.ID):
		next.Promise = proposer.Promise
	}
	return next
}

// Supersedes reports whether the node's store takes the place of a cluster.
func (n Node) Supersedes(cluster Cluster) bool {
	return n.Cluster.Generation > cluster.Generation && (n.Cluster.ID == cluster.ID || slices.Contains(n.Absorbed, cluster.ID))
}

// newest returns the latest generation of a cluster that any node has.
func newest(cluster Cluster, nodes []Node) Cluster {
	for _, node := range nodes {
		if node.Supersedes(cluster) {
			cluster = node.Cluster
		}
	}
	return cluster
}

// founders returns the nodes that the rule names, sorted, or what is missing.
func (r Rule) founders(nodes []Node) (founders []Node, missing string) {
	slices.SortFunc(nodes, func(a, b Node) int { return strings.Compare(a.ID, b.ID) })
	if i := slices.IndexFunc(nodes, func(n Node) bool { return n.Silent }); i >= 0 {
		return nil, fmt.Sprintf("waiting to hear whether %s has a store", nodes[i].Name)
	}
	if len(r.Seeds) == 0 {
		if len(nodes) != r.Count {
			return nil, fmt.Sprintf("founding needs exactly %d nodes, and %d are up", r.Count, len(nodes))
		}
		return nodes, ""
	}
	absent := slices.Clone(r.Seeds)
	for _, node := range nodes {
		isNode := func(seed string) bool { return slices.Contains(node.Seeds, seed) }
		if slices.ContainsFunc(r.Seeds, isNode) {
			founders = append(founders, node)
			absent = slices.DeleteFunc(absent, isNode)
		}
	}
	if len(absent) > 0 {
		return nil, "founding waits for " + strings.Join(absent, ", ")
	}
	return founders, ""
}
