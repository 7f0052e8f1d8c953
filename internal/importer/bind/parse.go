package bind

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"drover/internal/escape"
	"drover/internal/importer/source"
)

// token is a word, a quoted string, or one of { } ; and !.
type token struct {
	at     source.Pos
	text   string
	quoted bool
}

func (t token) is(mark string) bool { return !t.quoted && t.text == mark }

var lexeme = regexp.MustCompile(`^(?s:\s+|(?:#|//)[^\n]*|/\*.*?\*/|("(?:[^"\\]|\\.)*")|([{};!])|((?:[^\s{};!"#/]|/[^\s{};!"#/*])+|/))`)

func lex(f *source.File) (tokens []token, err error) {
	at := f.Pos(0)
	for rest := strings.Join(f.Lines, "\n"); rest != ""; at.Index++ {
		m := lexeme.FindStringSubmatch(rest)
		switch {
		case m == nil:
			return nil, at.Errorf("a quote is not closed")
		case m[0] == "/" && strings.HasPrefix(rest, "/*"):
			return nil, at.Errorf("this comment is not closed")
		case m[1] != "":
			tokens = append(tokens, token{at, m[1][1 : len(m[1])-1], true})
		case m[2] != "" || m[3] != "":
			tokens = append(tokens, token{at: at, text: m[0]})
		}
		at.Line, rest = at.Line+strings.Count(m[0], "\n"), rest[len(m[0]):]
	}
	return tokens, nil
}

// statement is what ends with a semicolon. An element of a list is one too, and
// a nested list is one with no words.
type statement struct {
	at      source.Pos
	words   []string
	negated bool
	block   []*statement
	braces  bool // it has a block, if an empty one
	// found says of an include that its statements follow it.
	found bool
}

func (s *statement) keyword() string { return strings.ToLower(s.arg(0)) }

func (s *statement) arg(i int) string {
	if i < len(s.words) {
		return s.words[i]
	}
	return ""
}

// after returns the word after an option, or "".
func (s *statement) after(option string) string {
	if i := slices.Index(s.words, option); i > 0 {
		return s.arg(i + 1)
	}
	return ""
}

func (s *statement) on() bool {
	return slices.Contains([]string{"yes", "true", "1"}, strings.ToLower(s.arg(1)))
}

// parser reads one named.conf with its includes.
type parser struct {
	loader     *source.Loader
	root       *source.File
	directory  string
	statements int
}

type stream struct {
	file   *source.File
	tokens []token
}

func (p *parser) file(f *source.File, depth int) ([]*statement, error) {
	tokens, err := lex(f)
	if err != nil {
		return nil, err
	}
	in := &stream{f, tokens}
	list, err := p.list(in, depth)
	if err == nil && len(in.tokens) > 0 {
		err = in.tokens[0].at.Errorf("this } closes no block")
	}
	return list, err
}

// list reads statements up to a closing brace or the end.
func (p *parser) list(in *stream, depth int) (list []*statement, err error) {
	for len(in.tokens) > 0 && !in.tokens[0].is("}") {
		s, err := p.statement(in, depth)
		if err != nil {
			return nil, err
		}
		if len(s.words) > 0 || s.braces {
			list = append(list, s)
		}
		switch s.keyword() {
		case "directory":
			p.directory = s.arg(1)
		case "include":
			included, err := p.include(in.file, s, depth)
			if err != nil {
				return nil, err
			}
			list = append(list, included...)
		}
	}
	return list, nil
}

var (
	// goesOn matches the keywords that may have words after their block.
	goesOn = regexp.MustCompile(`^(inet|unix|response-policy|response-padding|deny-answer-\w+|catalog-zones|sig0checks-quota)$`)
	// oneArgument matches those that take nothing else.
	oneArgument = regexp.MustCompile(`^(type|file|directory|recursion|forward|include|port|notify)$`)
	// neverArgument matches those that must not hide behind a forgotten semicolon.
	neverArgument = regexp.MustCompile(`^(allow-[a-z-]+|blackhole|match-[a-z-]+|listen-on(-v6)?|recursion|forwarders)$`)
)

func (p *parser) statement(in *stream, depth int) (*statement, error) {
	s := &statement{at: in.tokens[0].at}
	p.statements++
	if p.statements > source.MaxStatements {
		return nil, s.at.Errorf("the file passes the limit of %d statements, with its includes", source.MaxStatements)
	}
	last := s.at
	for len(in.tokens) > 0 && !in.tokens[0].is("}") {
		t := in.tokens[0]
		in.tokens = in.tokens[1:]
		switch {
		case t.is(";"):
			return s, nil
		case s.braces && !goesOn.MatchString(s.keyword()),
			len(s.words) == 2 && oneArgument.MatchString(s.keyword()),
			len(s.words) > 0 && !t.quoted && neverArgument.MatchString(t.text) && s.keyword() != "acl":
			return nil, last.Errorf("a semicolon is missing before %s", escape.Quote(t.text))
		case t.is("{") && depth >= source.MaxNesting:
			return nil, t.at.Errorf("blocks are nested deeper than the limit of %d", source.MaxNesting)
		case t.is("{"):
			block, err := p.list(in, depth+1)
			if err != nil {
				return nil, err
			}
			if len(in.tokens) == 0 {
				return nil, t.at.Errorf("this { is never closed")
			}
			s.block, s.braces, t, in.tokens = append(s.block, block...), true, in.tokens[0], in.tokens[1:]
		case t.is("!"):
			s.negated = !s.negated
		default:
			s.words = append(s.words, t.text)
		}
		last = t.at
	}
	return nil, last.Errorf("a semicolon is missing after %s", escape.Quote(strings.Join(s.words[:min(1, len(s.words))], "")))
}

func (p *parser) include(parent *source.File, s *statement, depth int) (list []*statement, err error) {
	name := p.resolve(s.arg(1))
	paths := p.loader.Glob(p.root.Path, name)
	if path, found := p.loader.Find(p.root.Path, name); found {
		paths = []string{path}
	}
	s.found = len(paths) > 0
	if onlyKeys.MatchString(name) { // which root alone may read
		for _, path := range paths {
			p.loader.Use(path)
		}
		return nil, nil
	}
	for _, path := range paths {
		f, err := p.loader.Include(parent, s.at, path)
		if err != nil {
			return nil, err
		}
		more, err := p.file(f, depth)
		if err != nil {
			return nil, err
		}
		list = append(list, more...)
	}
	return list, nil
}

// resolve starts a relative path at the option directory, as BIND does.
func (p *parser) resolve(name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(p.directory, name)
}
