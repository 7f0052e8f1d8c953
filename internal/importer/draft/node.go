package draft

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	"drover/internal/importer/source"
	"drover/internal/phrase"
)

type kind int

const (
	textNode    kind = iota
	literalNode      // a number or a switch, written as it is
	fileNode         // text that names a file
	listNode
	mapNode
)

// Node is a YAML value: text, a list or a map. A nil Node is an absent value,
// which Set and Add skip, as they do empty maps.
type Node struct {
	kind    kind
	text    string
	items   []*Node // of a list, or the values of a map
	keys    []string
	from    source.Pos
	comment string
}

// Text is read back as exactly s, whatever s holds.
func Text(s string) *Node { return &Node{text: s} }

// File is the path of a file that the config needs. If the file is missing, the
// import marks it as a thing to do.
func File(path string) *Node { return &Node{kind: fileNode, text: path} }

// Int is a number.
func Int(n int) *Node { return &Node{kind: literalNode, text: strconv.Itoa(n)} }

// Bool is a switch.
func Bool(b bool) *Node { return &Node{kind: literalNode, text: strconv.FormatBool(b)} }

// Duration is d in the largest unit that is exact.
func Duration(d time.Duration) *Node {
	for _, u := range []struct {
		size time.Duration
		name string
	}{{time.Hour, "h"}, {time.Minute, "m"}, {time.Second, "s"}, {time.Millisecond, "ms"}} {
		if d != 0 && d%u.size == 0 {
			return Text(fmt.Sprintf("%d%s", d/u.size, u.name))
		}
	}
	return Text(d.String())
}

// List is a list of items.
func List(items ...*Node) *Node { return (&Node{kind: listNode}).Add(items...) }

// Texts is a list of texts, or absent if there are none.
func Texts(texts ...string) *Node {
	if len(texts) == 0 {
		return nil
	}
	list := List()
	for _, s := range texts {
		list.Add(Text(s))
	}
	return list
}

// Strings is Texts for values such as IPs.
func Strings[T fmt.Stringer](values []T) *Node {
	return Texts(phrase.Each(values, T.String)...)
}

// Map is a map that keeps the order of its keys.
func Map() *Node { return &Node{kind: mapNode} }

// Add appends to a list.
func (n *Node) Add(items ...*Node) *Node {
	for _, item := range items {
		if !item.absent() {
			n.items = append(n.items, item)
		}
	}
	return n
}

// Set gives a key of a map its value. An absent value removes the key.
func (n *Node) Set(key string, value *Node) *Node {
	switch i := slices.Index(n.keys, key); {
	case i < 0 && !value.absent():
		n.keys, n.items = append(n.keys, key), append(n.items, value)
	case i >= 0 && !value.absent():
		n.items[i] = value
	case i >= 0:
		n.keys, n.items = slices.Delete(n.keys, i, i+1), slices.Delete(n.items, i, i+1)
	}
	return n
}

// Merge sets every key of other.
func (n *Node) Merge(other *Node) *Node {
	if other != nil {
		for i, key := range other.keys {
			n.Set(key, other.items[i])
		}
	}
	return n
}

// Get returns the value of a map's key, or nil.
func (n *Node) Get(key string) *Node {
	if n != nil {
		if i := slices.Index(n.keys, key); i >= 0 {
			return n.items[i]
		}
	}
	return nil
}

// Items returns the items of a list or the values of a map.
func (n *Node) Items() []*Node {
	if n == nil {
		return nil
	}
	return n.items
}

// Value returns the text of a node that is neither a list nor a map.
func (n *Node) Value() string {
	if n == nil {
		return ""
	}
	return n.text
}

// Single returns the item of a list of one, and else n.
func (n *Node) Single() *Node {
	if n != nil && n.kind == listNode && len(n.items) == 1 {
		return n.items[0]
	}
	return n
}

// From names the statement that is blamed if drover refuses the value.
func (n *Node) From(at source.Pos) *Node {
	if n != nil {
		n.from = at
	}
	return n
}

// Comment sets a comment: beside a value of one line, and above a longer one.
func (n *Node) Comment(text string) *Node {
	if n != nil {
		n.comment = text
	}
	return n
}

// Equal compares values, but not their comments and origins.
func (n *Node) Equal(other *Node) bool {
	if n.absent() || other.absent() {
		return n.absent() == other.absent()
	}
	return n.kind == other.kind && n.text == other.text && slices.Equal(n.keys, other.keys) &&
		slices.EqualFunc(n.items, other.items, (*Node).Equal)
}

// Walk visits n and everything in it.
func (n *Node) Walk(visit func(*Node)) {
	if n != nil {
		visit(n)
		for _, item := range n.items {
			item.Walk(visit)
		}
	}
}

// IsFile reports whether File made n.
func (n *Node) IsFile() bool { return n.kind == fileNode }

// Origin returns what From set.
func (n *Node) Origin() source.Pos { return n.from }

func (n *Node) absent() bool { return n == nil || n.kind == mapNode && len(n.items) == 0 }

// Keys returns the keys of a map, in order.
func (n *Node) Keys() []string { return slices.Clone(n.keys) }
