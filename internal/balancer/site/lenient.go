package site

import (
	"path"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"drover/internal/config"
)

// A lenient server ignores letter case and a final slash, and runs a script whatever
// follows its name. Unlike a respelling, that depends on what the path is compared with.

// leniency is what a site's tests of paths become for such a server.
type leniency struct {
	tests    map[*config.Condition]*lenientTest
	capitals bool            // some pattern has one
	words    map[string]bool // of all tests
}

type lenientTest struct {
	folded config.Condition
	// words are the segments that its patterns name. Only those are tried with a slash
	// added, or a test for any final slash would hold for every path.
	words map[string]bool
}

func testsPath(c *config.Condition) bool {
	return c.Of.Variable == config.VarPath || c.Of.Variable == config.VarURI
}

// learn takes in a condition, which may be nil, and reports whether it tests the path.
func (l *leniency) learn(c *config.Condition) (byPath bool) {
	if c == nil {
		return false
	}
	for _, parts := range [][]config.Condition{c.All, c.Any} {
		for i := range parts {
			byPath = l.learn(&parts[i]) || byPath
		}
	}
	if !testsPath(c) {
		return l.learn(c.Not) || byPath
	}
	test := &lenientTest{folded: *c, words: map[string]bool{}}
	for _, list := range []*[]string{&test.folded.Is, &test.folded.Prefix, &test.folded.Suffix, &test.folded.Contains} {
		*list = slices.Clone(*list)
		for i, pattern := range *list {
			(*list)[i] = l.note(test, pattern)
		}
	}
	test.folded.Regex = nil
	for _, re := range c.Regex {
		l.note(test, re.String())
		test.folded.Regex = append(test.folded.Regex, foldLiterals(re))
	}
	l.tests[c] = test
	return true
}

// note records a pattern's capitals and words, and returns it folded.
func (l *leniency) note(test *lenientTest, pattern string) string {
	folded := fold(pattern)
	l.capitals = l.capitals || folded != pattern
	separates := func(r rune) bool { return strings.ContainsRune("/|()[]{}^$?*+:", r) }
	for word := range strings.FieldsFuncSeq(strings.ReplaceAll(folded, `\`, ""), separates) {
		test.words[word], l.words[word] = true, true
	}
	return folded
}

// matters reports whether a lenient server might judge a path otherwise than a strict one.
func (l *leniency) matters(p string) bool {
	if l.capitals {
		return true
	}
	for i := range len(p) {
		if c := p[i]; c >= 'A' && c <= 'Z' || c >= utf8.RuneSelf {
			return true
		}
	}
	return len(l.tests) > 0 && (strings.HasSuffix(p, "/") || l.words[path.Base(p)] || scriptOf(p) != p)
}

// passes tests a path, which a query may follow.
func (t *lenientTest) passes(p, query string) bool {
	spellings := append(make([]string, 0, 3), p, scriptOf(p))
	if trimmed := strings.TrimRight(p, "/"); trimmed != p && trimmed != "" {
		spellings = append(spellings, trimmed)
	} else if trimmed == p && t.words[fold(path.Base(p))] {
		spellings = append(spellings, p+"/")
	}
	return slices.ContainsFunc(slices.Compact(spellings), func(spelling string) bool {
		text := spelling + query
		return passes(&t.folded, fold(text)) || t.folded.Regex != nil && passes(&t.folded, text)
	})
}

// scriptOf cuts off what follows the name of a script.
func scriptOf(p string) string {
	if dot := strings.IndexByte(p, '.'); dot < 0 || !strings.Contains(p[dot:], "/") {
		return p
	}
	end := 0
	for segment := range strings.SplitSeq(p, "/") {
		end += len(segment)
		switch fold(path.Ext(segment)) {
		case ".php", ".cgi", ".pl", ".asp", ".aspx", ".jsp":
			return p[:end]
		}
		end++
	}
	return p
}

// fold gives all letter cases one form. By way of the capital, ſ becomes s and ı becomes i.
func fold(text string) string {
	if isASCII(text) {
		return strings.ToLower(text)
	}
	return strings.Map(func(r rune) rune { return unicode.ToLower(unicode.ToUpper(r)) }, text)
}

func isASCII(text string) bool {
	for i := range len(text) {
		if text[i] >= utf8.RuneSelf {
			return false
		}
	}
	return true
}

// foldLiterals makes the literal text of an expression match in any case. Classes
// stay as they are, or [A-Z] would match every path.
func foldLiterals(re *regexp.Regexp) *regexp.Regexp {
	tree, err := syntax.Parse(re.String(), syntax.Perl)
	if err != nil {
		return re
	}
	for nodes := []*syntax.Regexp{tree}; len(nodes) > 0; {
		node := nodes[0]
		if node.Op == syntax.OpLiteral {
			node.Flags |= syntax.FoldCase
		}
		nodes = append(nodes[1:], node.Sub...)
	}
	folded, err := regexp.Compile(tree.String())
	if err != nil {
		return re // it has grown past the library's limits
	}
	return folded
}
