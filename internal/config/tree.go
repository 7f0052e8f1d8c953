package config

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/token"

	"drover/internal/escape"
)

type nodeKind int

const (
	nullNode nodeKind = iota
	scalarNode
	listNode
	mapNode
	brokenNode  // already reported
	contentNode // a file's content in place of its name, which only drover writes
)

// node is YAML with its aliases and merge keys resolved. A scalar stays text:
// its key decides what it means, so `no`, `1.10` and "80" hold no surprise.
type node struct {
	kind    nodeKind
	text    string
	plain   bool    // the text has no quotes
	entries []entry // of a list or a map
	// These measure the node as if every alias in it were written out.
	count, bytes, depth int
}

type entry struct {
	key  string // empty in a list
	at   position
	node *node
}

// treeBuilder turns the library's syntax tree into nodes. An alias shares its
// anchor's node, so building takes no more room than the file does.
type treeBuilder struct {
	errs    *report
	anchors map[string]*node
	merged  int  // entries copied by merge keys
	refused bool // a limit was passed
}

// buildTree returns nil if the document is past a limit.
func buildTree(body ast.Node, errs *report) *node {
	b := &treeBuilder{errs: errs, anchors: map[string]*node{}}
	root := b.build(body, "")
	if !b.refused {
		return root
	}
	return nil
}

func (b *treeBuilder) build(n ast.Node, path string) *node {
	if b.refused {
		return &node{kind: brokenNode}
	}
	switch n := n.(type) {
	case nil, *ast.NullNode:
		return &node{kind: nullNode}
	case *ast.AnchorNode:
		built := b.build(n.Value, path)
		b.anchors[n.Name.GetToken().Value] = built
		return built
	case *ast.AliasNode:
		name := n.Value.GetToken().Value
		if anchor, ok := b.anchors[name]; ok {
			return anchor
		}
		if b.errs.full() { // spare the search for a suggestion
			return &node{kind: brokenNode}
		}
		return b.broken(n, path, "%s is an alias, but no anchor of that name ends above it; put text that starts with * in quotes%s",
			escape.Quote("*"+unmask(name)), didYouMean(name, slices.Sorted(maps.Keys(b.anchors))))
	case *ast.TagNode:
		if !slices.Contains([]string{"!!str", "!!int", "!!float", "!!bool", "!!null", "!!seq", "!!map", "!!merge"}, n.Start.Value) {
			return b.broken(n, path, "the YAML tag %s is not supported; put text that starts with ! in quotes", escape.Quote(n.Start.Value))
		}
		return b.build(n.Value, path)
	case *ast.MappingKeyNode:
		return b.build(n.Value, path)
	case *ast.SequenceNode:
		list := &node{kind: listNode}
		for i, item := range n.Values {
			list.entries = append(list.entries, entry{at: startOf(item), node: b.build(item, itemPath(path, i))})
		}
		return b.measure(list, startOf(n), path)
	case *ast.MappingNode:
		return b.mapping(n, path)
	case *ast.LiteralNode:
		return b.scalar(n, n.Value.Value, path)
	case ast.ScalarNode:
		return b.scalar(n, n.GetToken().Value, path)
	default:
		return b.broken(n, path, "this kind of YAML (%s) is not supported", n.Type())
	}
}

func (b *treeBuilder) broken(n ast.Node, path, format string, args ...any) *node {
	b.errs.add(startOf(n), path, format, args...)
	return &node{kind: brokenNode}
}

func (b *treeBuilder) scalar(n ast.Node, text, path string) *node {
	text = unmask(text)
	first, _ := utf8.DecodeRuneInString(text)
	tk := n.GetToken()
	plain := tk.Indicator == token.NotIndicator
	switch {
	case strings.ContainsRune(text, utf8.RuneError):
		return b.broken(n, path, "this text is not UTF-8; save the file as UTF-8")
	case plain && strings.ContainsRune("“”„‘’", first):
		return b.broken(n, path, `%c is a typographic quote; use " or '`, first)
	case plain && strings.Contains(strings.TrimSpace(tk.Origin), "\t"): // the library would drop it
		return b.broken(n, path, "this value has a tab inside; use a space, or put it in quotes")
	}
	return &node{kind: scalarNode, text: text, plain: plain, bytes: len(text)}
}

func (b *treeBuilder) mapping(n *ast.MappingNode, path string) *node {
	m := &node{kind: mapNode}
	var inherited []entry
	seen := map[string]position{}
	for _, pair := range n.Values {
		at := startOf(pair.Key)
		if pair.Key.IsMergeKey() {
			inherited = append(inherited, b.merge(b.build(pair.Value, path), at, path)...)
			continue
		}
		key := b.build(pair.Key, path)
		if key.kind == nullNode {
			key = &node{kind: scalarNode, text: pair.Key.GetToken().Value}
		}
		if key.kind != scalarNode {
			if key.kind != brokenNode {
				b.errs.add(at, path, "a key must be text, not a list or a map")
			}
			continue
		}
		child := b.build(pair.Value, keyPath(path, key.text))
		if first, ok := seen[key.text]; ok {
			b.errs.add(at, keyPath(path, key.text), "duplicate key: it is already set on line %d; keep one", first.line)
			continue
		}
		seen[key.text] = at
		m.entries = append(m.entries, entry{key.text, at, child})
	}
	// A map's own keys win over merged ones, and an earlier merge over a later.
	for _, e := range inherited {
		if _, ok := seen[e.key]; !ok {
			seen[e.key] = e.at
			m.entries = append(m.entries, e)
		}
	}
	return b.measure(m, startOf(n), path)
}

// merge returns the entries that a `<<` key brings in.
func (b *treeBuilder) merge(from *node, at position, path string) (entries []entry) {
	sources := from.entries
	if from.kind != listNode {
		sources = []entry{{node: from}}
	}
	for _, source := range sources {
		switch source.node.kind {
		case mapNode:
			b.merged += len(source.node.entries)
			if b.merged > maxExpanded {
				b.refuse(at, path, tooExpanded, maxExpanded, maxTextSize>>20)
				return nil
			}
			entries = append(entries, source.node.entries...)
		case brokenNode:
		default:
			b.errs.add(at, path, "the merge key << needs a map, or a list of maps")
			return nil
		}
	}
	return entries
}

const tooExpanded = "aliases expand to more than the limit of %d values or %d MiB"

func (b *treeBuilder) measure(n *node, at position, path string) *node {
	for _, e := range n.entries {
		n.count += 1 + e.node.count
		n.bytes += len(e.key) + e.node.bytes
		n.depth = max(n.depth, e.node.depth)
		if n.count > maxExpanded || n.bytes > maxTextSize {
			b.refuse(at, path, tooExpanded, maxExpanded, maxTextSize>>20)
			break
		}
	}
	n.depth++
	if n.depth > maxDepth {
		b.refuse(at, path, tooDeep, maxDepth)
	}
	if len(n.entries) > maxEntries {
		b.refuse(at, path, tooLong, maxEntries)
	}
	return n
}

func (b *treeBuilder) refuse(at position, path, format string, args ...any) {
	if !b.refused {
		b.errs.add(at, path, format, args...)
	}
	b.refused = true
}

func startOf(n ast.Node) position {
	if n == nil {
		return position{}
	}
	if m, ok := n.(*ast.MappingNode); ok && !m.IsFlowStyle && len(m.Values) > 0 {
		return startOf(m.Values[0].Key) // the map's own token is its first colon
	}
	return positionOf(n.GetToken())
}

func keyPath(parent, key string) string {
	if key == "" || strings.ContainsFunc(key, func(r rune) bool { return r == '.' || !isNameRune(r) }) {
		key = escape.Quote(key)
	}
	if parent == "" {
		return key
	}
	return parent + "." + key
}

func itemPath(parent string, i int) string { return parent + "[" + strconv.Itoa(i) + "]" }
