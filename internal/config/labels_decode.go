package config

import (
	"cmp"
	"net/netip"
	"path"
	"slices"
	"strings"
	"unicode"
)

const globRunes = `*?[`

func (d *decoder) labels(v value) {
	for _, e := range v.optional().entries("a map from node names, globs or subnets to labels") {
		rule := LabelRule{Labels: e.labels()}
		ip, isIP := parseIP(e.key)
		_, badGlob := path.Match(e.key, "")
		switch {
		case isIP:
			rule.Subnet = netip.PrefixFrom(ip, ip.BitLen())
		case strings.Contains(e.key, "/"):
			rule.Subnet, _ = e.subnet(e.key)
		case badGlob != nil || !strings.ContainsAny(e.key, globRunes) && !isHostName(e.key):
			e.errorf(`expected a node's name, a glob such as "worker-*" or a subnet, not %s%s`, quote(e.key), hostHint(e.key))
		default:
			rule.Pattern = e.key
			e.warnIfNotShort(e.key)
		}
		d.cfg.Labels = append(d.cfg.Labels, rule)
	}
	slices.SortStableFunc(d.cfg.Labels, func(a, b LabelRule) int { return cmp.Compare(a.rank(), b.rank()) })
}

// rank gives the order that LabelRules promises.
func (r LabelRule) rank() int {
	const longestPrefix = 128
	switch {
	case r.Pattern == "":
		return r.Subnet.Bits()
	case strings.ContainsAny(r.Pattern, globRunes):
		return longestPrefix + 1
	}
	return longestPrefix + 2
}

func (v value) warnIfNotShort(name string) {
	if strings.Contains(name, ".") {
		v.warnf("%s matches no node: a node's name is its short host name, which has no dot", quote(name))
	}
}

func (v value) labels() Labels {
	labels := Labels{}
	for _, e := range v.entries("labels such as {role: control}") {
		if e.key == "" || strings.ContainsFunc(e.key, func(r rune) bool { return r != '/' && !isNameRune(r) }) {
			e.errorf("a label's name has letters, digits, '-', '_', '.' and '/'; write labels as {role: control}")
			continue
		}
		const want = "a label's value, on one line"
		switch {
		case !e.is(scalarNode) || strings.ContainsFunc(e.node.text, unicode.IsControl):
			e.mismatch(want)
		default:
			labels[e.key] = strings.TrimSpace(e.node.text)
		}
	}
	return labels
}

// selector reads `all`, or the labels that a node must have.
func (v value) selector() Selector {
	if !v.given() || v.isWord("all") {
		return nil
	}
	if !v.is(mapNode) {
		v.mismatch("all, or labels such as {role: control}")
		return nil
	}
	selector := Selector(v.labels())
	for _, e := range v.entries("") {
		if want, ok := selector[e.key]; ok && !v.d.warnings.full() {
			e.warnIfNoNodeHas(e.key, want)
		}
	}
	return selector
}

// warnIfNoNodeHas only warns, because `drover run --label` gives labels too.
func (v value) warnIfNoNodeHas(name, want string) {
	var names, values []string
	for _, rule := range v.d.cfg.Labels {
		got, ok := rule.Labels[name]
		if ok && got == want {
			return
		}
		if ok {
			values = append(values, got)
		}
		for other := range rule.Labels {
			names = append(names, other)
		}
	}
	hint := didYouMean(want, values)
	if len(values) == 0 {
		slices.Sort(names)
		hint = didYouMean(name, slices.Compact(names))
	}
	v.warnf("nothing under `labels` gives a node %s, so only `drover run --label` can%s", quote(name+"="+want), hint)
}
