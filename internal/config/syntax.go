package config

import (
	"errors"
	"regexp"
	"strings"

	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/lexer"
	"github.com/goccy/go-yaml/parser"
	"github.com/goccy/go-yaml/token"

	"drover/internal/escape"
)

// parseYAML returns the file's one document, or nil after reporting why not.
func parseYAML(data []byte, errs *report) (body ast.Node) {
	if len(data) > MaxConfigSize {
		errs.add(position{}, "", "%v", tooLarge(MaxConfigSize))
		return nil
	}
	lines := cleanLines(data, errs)
	if errs.count > 0 {
		return nil
	}
	// A reload parses inside the process that holds the addresses, which a
	// fault of the library on odd input must not end.
	defer func() {
		if fault := recover(); fault != nil {
			errs.add(position{}, "", "is not valid YAML: %v", fault)
			body = nil
		}
	}()
	tokens := lexer.Tokenize(mask(strings.Join(lines, "\n") + "\n"))
	tokens, ok := oneDocument(tokens, errs)
	if !ok || !withinLimits(tokens, errs) {
		return nil
	}
	file, err := parser.Parse(tokens, 0, parser.AllowDuplicateMapKey())
	if err != nil {
		reportSyntax(err, lines, errs)
		return nil
	}
	for _, doc := range file.Docs {
		if doc.Body != nil {
			return doc.Body
		}
	}
	errs.add(position{}, "", "is empty; it needs cluster, nodes and secret_file (`drover init` writes a first config)")
	return nil
}

func positionOf(tk *token.Token) position {
	if tk == nil || tk.Position == nil {
		return position{}
	}
	return position{tk.Position.Line, max(tk.Position.Column, 1)}
}

// withinLimits runs before the parser, which has no limits of its own and
// takes quadratic time on deep nesting, long keys and long maps.
func withinLimits(tokens token.Tokens, errs *report) bool {
	if len(tokens) > maxTokens {
		errs.add(position{}, "", "has more than the limit of %d keys, values and punctuation marks", maxTokens)
		return false
	}
	type level struct{ column, keys, items int }
	var open []level // the indented lists and maps around a token
	brackets := 0
	for _, tk := range tokens {
		switch tk.Type {
		case token.SequenceStartType, token.MappingStartType:
			brackets++
		case token.SequenceEndType, token.MappingEndType:
			brackets = max(brackets-1, 0)
		case token.SequenceEntryType, token.MappingKeyType, token.MappingValueType:
			if tk.Type == token.MappingValueType && tk.Prev != nil {
				tk = tk.Prev
			}
			if len(unmask(tk.Value)) > maxKeySize {
				errs.add(positionOf(tk), "", "this key is longer than the limit of %d bytes", maxKeySize)
				return false
			}
			if brackets > 0 {
				continue
			}
			column := tk.Position.Column
			for len(open) > 0 && open[len(open)-1].column > column {
				open = open[:len(open)-1]
			}
			if len(open) == 0 || open[len(open)-1].column < column {
				open = append(open, level{column: column})
			}
			inner := &open[len(open)-1]
			inner.items++
			if tk.Type != token.SequenceEntryType {
				inner.keys, inner.items = inner.keys+1, 0 // a list may start in its key's column
			}
			if max(inner.keys, inner.items) > maxEntries {
				errs.add(positionOf(tk), "", tooLong, maxEntries)
				return false
			}
		}
		if len(open)+brackets > maxDepth {
			errs.add(positionOf(tk), "", tooDeep, maxDepth)
			return false
		}
	}
	return true
}

const (
	tooDeep = "lists and maps are nested deeper than the limit of %d"
	tooLong = "this list or map has more than the limit of %d entries"
)

// oneDocument leaves out comments, the %YAML line and document markers. (The
// parser would drop whatever follows an empty document.)
func oneDocument(tokens token.Tokens, errs *report) (content token.Tokens, ok bool) {
	var separator *token.Token
	versionLine := 0
	for _, tk := range tokens {
		switch {
		case tk.Type == token.DirectiveType && len(content) == 0 && tk.Next != nil && tk.Next.Value == "YAML":
			versionLine = tk.Position.Line
		case tk.Type == token.CommentType || tk.Position.Line == versionLine:
		case tk.Type == token.DocumentHeaderType || tk.Type == token.DocumentEndType:
			if len(content) > 0 {
				separator = tk
			}
		case separator != nil:
			errs.add(positionOf(separator), "", "a second YAML document starts here, but a config is one; remove the %s line", escape.Quote(separator.Value))
			return nil, false
		default:
			content = append(content, tk)
		}
	}
	return content, true
}

var (
	bareIPv6Port = regexp.MustCompile(`(^|[^"'/])(\[[0-9a-fA-F:.]+\]:[0-9]+)`)
	tightColon   = regexp.MustCompile(`^\s*[a-z_]+:[^\s:]`)
	equalsSign   = regexp.MustCompile(`^\s*[a-z_]+\s*=`)
)

// reportSyntax adds the likely cause, which the parser's words seldom name.
func reportSyntax(err error, lines []string, errs *report) {
	syntax, ok := errors.AsType[yaml.Error](err)
	if !ok {
		errs.add(position{}, "", "is not valid YAML: %v", err)
		return
	}
	at, message := positionOf(syntax.GetToken()), unmask(syntax.GetMessage())
	line := ""
	if at.line >= 1 && at.line <= len(lines) {
		line = lines[at.line-1]
	}
	switch {
	case strings.Contains(line, "{{") || strings.Contains(line, "{%"):
		message = "this looks like a template that was not filled in"
	case bareIPv6Port.MatchString(line):
		message = "an IPv6 address with a port needs quotes: " + escape.Quote(bareIPv6Port.FindStringSubmatch(line)[2])
	case strings.Contains(line, "${"):
		message += "; inside [ ] or { }, a value with ${...} needs quotes"
	case tightColon.MatchString(line):
		message = "a key's colon needs a space after it"
	case equalsSign.MatchString(line):
		message = "write `key: value`, not `key = value`"
	case strings.Contains(message, "must be specified"):
		message += "; look for a missing comma, or a bracket left open above"
	case strings.Contains(message, "in this context") || strings.Contains(message, "non-map value") || strings.Contains(message, "key name"):
		message += "; check the indentation and the colon of this line and the next"
	}
	errs.add(at, "", "not valid YAML: %s", message)
}
