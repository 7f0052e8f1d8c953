package draft

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"drover/internal/escape"
)

const width = 100 // of a line, where there is a choice

// Document is YAML text that knows which nodes made each line.
type Document struct {
	lines []string
	paths [][]*Node // for each line, from the outermost node to the innermost
}

// Bytes returns the text.
func (d *Document) Bytes() []byte { return []byte(strings.Join(d.lines, "\n") + "\n") }

// Path returns the nodes around a line, counted from 1, outermost first.
func (d *Document) Path(line int) []*Node {
	if line < 1 || line > len(d.paths) {
		return nil
	}
	return d.paths[line-1]
}

// Write renders a map as YAML, below a comment.
func Write(header string, root *Node) *Document {
	d := &Document{}
	d.comment("", header, nil)
	for i, value := range root.items {
		if value.kind >= listNode || value.comment != "" {
			d.line("", nil)
		}
		d.entry("", scalar(root.keys[i])+":", value, nil)
	}
	return d
}

func (d *Document) line(text string, path []*Node) {
	d.lines, d.paths = append(d.lines, text), append(d.paths, path)
}

func (d *Document) comment(indent, text string, path []*Node) {
	if text == "" {
		return
	}
	for line := range strings.SplitSeq(text, "\n") {
		d.line(strings.TrimRight(indent+"# "+escape.Printable(line), " "), path)
	}
}

// entry writes a value after lead, which is "KEY:" or "-".
func (d *Document) entry(indent, lead string, n *Node, path []*Node) {
	path = append(slices.Clip(path), n)
	if n.kind == textNode && block.MatchString(n.text) {
		d.comment(indent, n.comment, path)
		d.line(indent+lead+" |", path)
		for line := range strings.Lines(n.text) {
			d.line(indent+"  "+strings.TrimSuffix(line, "\n"), path)
		}
		return
	}
	// The maps of the two outer levels are sections and their named entries.
	spread := n.kind == mapNode && len(path) <= 2
	if text, ok := n.flow(2); n.kind < listNode || len(n.items) == 0 || ok && !spread && len(indent+lead+text) < width {
		line := indent + lead + " " + text
		if n.comment != "" && len(path) > 1 && !strings.Contains(n.comment, "\n") && len(line+n.comment) < width+20 {
			line += " # " + escape.Printable(n.comment)
		} else {
			d.comment(indent, n.comment, path)
		}
		d.line(line, path)
		return
	}
	d.comment(indent, n.comment, path)
	if lead != "-" || n.kind == listNode {
		d.line(indent+lead, path)
	}
	first := len(d.lines)
	for i, item := range n.items {
		if n.kind == listNode {
			d.entry(indent+"  ", "-", item, path)
		} else {
			d.entry(indent+"  ", scalar(n.keys[i])+":", item, path)
		}
	}
	if lead == "-" && n.kind == mapNode { // the dash shares the line of the first key
		first += slices.IndexFunc(d.lines[first:], func(line string) bool { return line[len(indent)+2] != '#' })
		d.lines[first] = indent + "- " + d.lines[first][len(indent)+2:]
	}
}

// flow writes n on one line, if it has at most that many levels and no comment inside.
func (n *Node) flow(levels int) (text string, ok bool) {
	switch {
	case n.kind == literalNode:
		return n.text, true
	case n.kind < listNode:
		return scalar(n.text), !block.MatchString(n.text)
	case levels == 0:
		return "", false
	}
	parts := make([]string, len(n.items))
	for i, item := range n.items {
		if parts[i], ok = item.flow(levels - 1); !ok || item.comment != "" || n.kind == listNode && item.kind == mapNode {
			return "", false
		}
		if n.kind == mapNode {
			parts[i] = scalar(n.keys[i]) + ": " + parts[i]
		}
	}
	if n.kind == mapNode {
		return "{" + strings.Join(parts, ", ") + "}", true
	}
	return "[" + strings.Join(parts, ", ") + "]", true
}

var (
	plain = regexp.MustCompile(`^(/|-{0,2}[A-Za-z0-9_])[A-Za-z0-9_./=@+-]*(:[0-9]+)?$`)
	// block is lines of ASCII that a YAML block keeps as they are.
	block = regexp.MustCompile(`^[!-~]([ -~]*[!-~])?\n([ -~]*[!-~]\n)+$`)
	// notText is what some version of YAML reads as another type.
	notText = regexp.MustCompile(`(?i)^(null|true|false|yes|no|on|off|y|n|-?[0-9_]*\.?[0-9_]*(e[-+]?[0-9]+)?(:[0-9]+)?|-?0[xob].*|[0-9]{4}-[0-9].*)$`)
)

func scalar(s string) string {
	if plain.MatchString(s) && !notText.MatchString(s) {
		return s
	}
	if strings.ContainsAny(s, `"\`) && !strings.ContainsFunc(s, func(r rune) bool { return r < ' ' || r > '~' || r == '\'' }) {
		return "'" + s + "'"
	}
	// Go's escapes are a subset of YAML's, once the text is valid UTF-8.
	return strconv.Quote(strings.ToValidUTF8(s, "\ufffd"))
}
