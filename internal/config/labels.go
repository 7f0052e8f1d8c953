package config

import (
	"maps"
	"net/netip"
	"path"
)

// Labels describe a node, by label name.
type Labels map[string]string

// Selector picks the nodes that have all of its labels. An empty one picks
// every node. None picks a witness.
type Selector Labels

// Matches reports whether a node with these labels is picked.
func (s Selector) Matches(labels Labels) bool {
	for name, want := range s {
		if got, ok := labels[name]; !ok || got != want {
			return false
		}
	}
	return !labels.Witness()
}

// LabelRule gives labels to the nodes with a matching name, or in a subnet.
type LabelRule struct {
	Pattern string       // a node name or glob; empty in a subnet's rule
	Subnet  netip.Prefix // valid only in a subnet's rule
	Labels  Labels
}

// LabelRules are ordered so that a later rule overrides an earlier one:
// subnets from wide to narrow, then globs in file order, then exact names.
type LabelRules []LabelRule

// For returns the labels of the node with this name and address.
func (rules LabelRules) For(name string, addr netip.Addr) Labels {
	labels := Labels{}
	for _, rule := range rules {
		named, _ := path.Match(rule.Pattern, name) // parsing refuses bad patterns
		if (rule.Pattern != "" && named) || rule.Subnet.Contains(addr) {
			maps.Copy(labels, rule.Labels)
		}
	}
	return labels
}
