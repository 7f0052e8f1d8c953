package config

import (
	"slices"
	"strings"

	"drover/internal/escape"
)

// value is one place in the file. Its methods read it as some type. On a
// mistake they report it and return a stand-in, so decoding goes on and finds
// every error. They are silent if the key is absent.
type value struct {
	d    *decoder
	node *node // nil: the key is absent
	key  string
	path string
	at   position // of the key, or of the item in a list
}

func (v value) given() bool { return v.node != nil }

func (v value) is(kind nodeKind) bool { return v.node != nil && v.node.kind == kind }

func (v value) errorf(format string, args ...any) { v.d.errs.add(v.at, v.path, format, args...) }

func (v value) warnf(format string, args ...any) { v.d.warnings.add(v.at, v.path, format, args...) }

// mismatch reports that v is not what its key takes.
func (v value) mismatch(want string) {
	switch {
	case v.is(nullNode):
		v.errorf("has no value; expected %s", want)
	case v.is(scalarNode):
		v.errorf("expected %s, not %s", want, escape.Quote(v.node.text))
	case v.is(listNode):
		v.errorf("expected %s, not a list", want)
	case v.is(mapNode):
		v.errorf("expected %s, not a map", want)
	}
}

// scalar returns v's text without the space around it.
func (v value) scalar(want string) (string, bool) {
	v.sighted(func(s *sightings) { s.text = true })
	if !v.is(scalarNode) {
		v.mismatch(want)
		return "", false
	}
	text := strings.TrimSpace(v.node.text)
	if text == "" {
		v.errorf("is empty; expected %s", want)
	}
	return text, text != ""
}

// text is scalar for text that must pass a test. It is empty if there is none.
func (v value) text(want string, valid func(string) bool) string {
	text, ok := v.scalar(want)
	if ok && !valid(text) {
		v.mismatch(want)
	}
	return text
}

// only returns v if its key applies where it stands. If not, it says why, and v counts as absent.
func (v value) only(applies bool, format string, args ...any) value {
	if v.given() && !applies {
		v.errorf(format, args...)
		v.node = nil
	}
	return v
}

// list returns the items of a list. Any other value is a list of one.
func (v value) list() []value {
	v.sighted(func(s *sightings) { s.list = true })
	if !v.given() {
		return nil
	}
	if !v.is(listNode) {
		return []value{v}
	}
	items := make([]value, len(v.node.entries))
	for i, e := range v.node.entries {
		items[i] = value{d: v.d, node: e.node, path: itemPath(v.path, i), at: e.at}
	}
	return items
}

// atLeastOne is list for a key whose list may not be empty.
func (v value) atLeastOne(what string) []value {
	items := v.list()
	if v.given() && len(items) == 0 {
		v.errorf("is an empty list; expected at least one %s", what)
	}
	return items
}

// optional treats a key with no value as absent, for a section whose entries
// may all be commented out.
func (v value) optional() value {
	v.sighted(func(s *sightings) { s.null = true })
	if v.is(nullNode) {
		v.node = nil
	}
	return v
}

// entries returns the values of a map whose keys the user chooses.
func (v value) entries(want string) []value {
	v.sighted(func(s *sightings) { s.object = true })
	if !v.is(mapNode) {
		v.mismatch(want)
		return nil
	}
	values := make([]value, len(v.node.entries))
	for i, e := range v.node.entries {
		values[i] = value{d: v.d, node: e.node, key: e.key, path: keyPath(v.path, e.key), at: e.at}
	}
	return values
}

// fields is a map whose keys drover fixes. Ask for every key that it may have,
// whatever the others hold, and then call done.
type fields struct {
	value
	values   []value
	known    []string
	required []string
}

func (v value) fields(want string) *fields {
	return &fields{value: v, values: v.entries(want)}
}

func (f *fields) get(key string) value {
	f.known = append(f.known, key)
	return f.peek(key)
}

// peek returns a key's value to a reader that is not the key's own.
func (f *fields) peek(key string) value {
	if i := f.index(key); i >= 0 {
		return f.values[i]
	}
	return value{d: f.d, key: key, path: keyPath(f.path, key), at: f.at}
}

func (f *fields) require(key string) value {
	f.required = append(f.required, key)
	return f.get(key)
}

func (f *fields) index(key string) int {
	return slices.IndexFunc(f.values, func(v value) bool { return v.key == key })
}

// done reports unknown and missing keys, and whether there were none.
func (f *fields) done() bool {
	f.sighted(func(s *sightings) { s.keys, s.required = f.known, f.required })
	if !f.is(mapNode) {
		return false
	}
	before := f.d.errs.count
	var excused []string // missing keys that another error accounts for
	for _, v := range f.values {
		switch {
		case slices.Contains(f.known, v.key), f.path == "" && strings.HasPrefix(v.key, "x-"):
		case f.d.errs.full(): // spare the search for a suggestion
		case v.is(nullNode) && strings.Contains(v.key, ":"):
			v.errorf("a key's colon needs a space after it")
			excused = f.required
		default:
			v.errorf("unknown key; expected %s%s", oneOf(f.known), didYouMean(v.key, f.known))
			excused = append(slices.Clip(excused), nearest(v.key, f.known))
		}
	}
	for _, key := range f.required {
		if f.index(key) < 0 && !slices.Contains(excused, key) {
			f.errorf("the key %s is missing", escape.Quote(key))
		}
	}
	return f.d.errs.count == before
}
