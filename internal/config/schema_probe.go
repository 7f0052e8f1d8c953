package config

import (
	"errors"
	"slices"
	"strings"
)

// step leads from a map to a key's value, or from a list to its item.
type step struct {
	key      string
	item     bool
	siblings []string // all keys of the map, if drover fixes them
}

// sightings are the ways in which the loader has read a value.
type sightings struct {
	null, list, object               bool
	text, boolean, integer, duration bool
	low, high                        int      // of an integer
	words                            []string // that it was compared with
	keys, required                   []string // of an object whose keys drover fixes
	typed                            bool     // this trial's scalar is not free text
	read                             bool
}

// tracer watches one node while a config is decoded.
type tracer struct {
	node *node
	sightings
}

// sighted lets a reader of v note how it reads it.
func (v value) sighted(note func(*sightings)) {
	if v.node == nil {
		return
	}
	if t := v.d.tracer; t != nil && t.node == v.node {
		t.read = true
		note(&t.sightings)
	}
}

// settings unlock the keys that apply only beside certain others. Each is set in
// every map on the path that has such a key. A key that none of them unlocks may
// have any value in the schema.
var settings = []map[string]string{
	{},
	{"mode": "http", "https": "/", "image": "image", "service": "web", "client_ca": "file", "api": "api"},
	{"tcp": "1", "command": "program", "scan": "192.0.2.0/30", "version": "3"},
	{"dns": "true", "network": "bridge", "version": "2"},
	{"mysql": "user"},
}

// try decodes a config that has little but leaf, at path. It also reports whether
// the loader found fault with leaf itself.
func try(path []step, leaf *node, setting map[string]string) (seen sightings, faulted bool) {
	root := leaf
	for _, s := range slices.Backward(path) {
		parent := &node{kind: mapNode, entries: []entry{{key: s.key, node: root}}}
		if s.item {
			parent.kind = listNode
		}
		for _, key := range s.siblings {
			if text, set := setting[key]; set && key != s.key {
				parent.entries = append(parent.entries, entry{key: key, node: &node{kind: scalarNode, text: text}})
			}
		}
		root = parent
	}
	d, where := newDecoder("", "/"), ""
	d.cfg.Services = []Service{{Name: "web", Workload: Workload{Program: Program{Ports: []ServicePort{{Name: MainPort}}}}}}
	d.tracer, d.read = &tracer{node: leaf}, func(string) ([]byte, error) { return nil, errors.ErrUnsupported }
	top := value{d: d, node: root}.fields("")
	d.sections(top)
	top.done()
	for _, s := range path {
		if s.item {
			where = itemPath(where, 0)
		} else {
			where = keyPath(where, s.key)
		}
	}
	return d.tracer.sightings, slices.ContainsFunc(d.errs.list, func(e Error) bool { return e.Key == where })
}

// observe tries each kind of value at path. It sees nothing if the loader never reads it.
func observe(path []step) (all sightings) {
	for _, setting := range settings {
		next := all
		next.read = false
		for _, leaf := range []*node{{kind: nullNode}, {kind: listNode}, {kind: mapNode}, {kind: scalarNode, text: "x"}, {kind: scalarNode, text: "1"}} {
			seen, faulted := try(path, leaf, setting)
			next.add(leaf.kind, seen, faulted)
		}
		if next.read {
			all = next
		}
	}
	return all
}

func (s *sightings) add(kind nodeKind, seen sightings, faulted bool) {
	s.read = s.read || seen.read
	switch kind {
	case nullNode:
		s.null = s.null || seen.null || !faulted
	case listNode:
		s.list = s.list || seen.list || !faulted
	case mapNode:
		s.object = s.object || seen.object || !faulted
		if len(s.keys) == 0 {
			s.required = seen.required
		}
		s.keys = union(s.keys, seen.keys)
	default:
		s.text = s.text || !seen.typed && (seen.text || !faulted)
		s.boolean, s.duration, s.words = s.boolean || seen.boolean, s.duration || seen.duration, union(s.words, seen.words)
		if seen.integer && !s.integer {
			s.integer, s.low, s.high = true, seen.low, seen.high
		} else if seen.integer {
			s.low, s.high = min(s.low, seen.low), max(s.high, seen.high)
		}
	}
}

// alwaysRequired leaves out the keys that another key makes needless.
func alwaysRequired(path []step, seen sightings) []string {
	required := slices.Clone(seen.required)
	for _, key := range seen.keys {
		other := &node{kind: listNode, entries: []entry{{node: &node{kind: mapNode}}}}
		if len(required) > 0 {
			with, _ := try(path, &node{kind: mapNode, entries: []entry{{key: key, node: other}}}, nil)
			required = slices.DeleteFunc(required, func(key string) bool { return !slices.Contains(with.required, key) })
		}
	}
	return required
}

func union(a, b []string) []string {
	for _, word := range b {
		if word = strings.ToLower(word); !slices.Contains(a, word) {
			a = append(slices.Clip(a), word)
		}
	}
	return a
}
