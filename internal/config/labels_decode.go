package config

import (
	"cmp"
	"maps"
	"net/netip"
	"path"
	"slices"
	"strings"
	"unicode"

	"drover/internal/escape"
)

const globRunes = `*?[`

func (d *decoder) labels(v value) {
	for _, e := range v.optional().entries("a map from node names, globs or subnets to labels") {
		rule := LabelRule{Labels: e.labels()}
		ip, isIP := parseIP(e.key)
		switch {
		case isIP:
			rule.Subnet = netip.PrefixFrom(ip, ip.BitLen())
		case strings.Contains(e.key, "/"):
			rule.Subnet, _ = e.subnet(e.key)
		case !isHostName(e.key) && !isGlob(e.key):
			e.errorf(`expected a node's name, a glob such as "worker-*" or a subnet, not %s%s`, escape.Quote(e.key), hostHint(e.key))
		default:
			rule.Pattern = e.key
			e.warnIfNotShort(e.key)
		}
		d.cfg.Labels = append(d.cfg.Labels, rule)
		for name, text := range rule.Labels {
			if d.labelValues[name] == nil {
				d.labelValues[name] = map[string]bool{}
			}
			d.labelValues[name][text] = true
		}
	}
	slices.SortStableFunc(d.cfg.Labels, func(a, b LabelRule) int { return cmp.Compare(a.rank(), b.rank()) })
}

func isLabelName(s string) bool {
	return s != "" && !strings.ContainsFunc(s, func(r rune) bool { return r != '/' && !isNameRune(r) })
}

func isGlob(s string) bool {
	_, err := path.Match(s, "")
	foreign := func(r rune) bool { return !isNameRune(r) && !strings.ContainsRune(globRunes+"]^", r) }
	return err == nil && strings.ContainsAny(s, globRunes) && !strings.ContainsFunc(s, foreign)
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
		v.warnf("%s matches no node: a node's name is its short host name, which has no dot", escape.Quote(name))
	}
}

func (v value) labels() Labels {
	labels := Labels{}
	for _, e := range v.entries("labels such as {role: control}") {
		switch {
		case !isLabelName(e.key):
			e.errorf("a label's name has letters, digits, '-', '_', '.' and '/'; write labels as {role: control}")
		case !e.is(scalarNode) || strings.ContainsFunc(e.node.text, unicode.IsControl):
			e.mismatch("a label's value, on one line")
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
	values, known := v.d.labelValues[name]
	if values[want] {
		return
	}
	hint := didYouMean(want, slices.Sorted(maps.Keys(values)))
	if !known {
		hint = didYouMean(name, slices.Sorted(maps.Keys(v.d.labelValues)))
	}
	v.warnf("nothing under `labels` gives a node %s, so only `drover run --label` can%s", escape.Quote(name+"="+want), hint)
}
