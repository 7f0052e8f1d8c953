package haproxy

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"drover/internal/escape"
	"drover/internal/importer/report"
	"drover/internal/importer/source"
)

// statement is a line that is not blank.
type statement struct {
	at    source.Pos
	words []string
	unset string // a variable in it that has no value
}

// arg returns a word, or nothing if the line is shorter.
func (s *statement) arg(i int) string {
	if s == nil || i >= len(s.words) {
		return ""
	}
	return s.words[i]
}

// from returns the words from the i-th on.
func (s *statement) from(i int) []string { return s.words[min(i, len(s.words)):] }

// keyword is the one or two words that name the directive, which are never a secret.
func (s *statement) keyword() string {
	switch s.words[0] {
	case "option", "timeout", "stats", "no", "default", "http-request", "http-response", "http-after-response",
		"tcp-request", "tcp-response", "http-check", "tcp-check", "compression", "external-check":
		return strings.TrimSpace(s.words[0] + " " + s.arg(1))
	}
	return s.words[0]
}

// section is a heading and the lines below it.
type section struct {
	head *statement
	body []*statement
}

func (s *section) kind() string { return s.head.words[0] }
func (s *section) name() string { return s.head.arg(1) }

func (s *section) all() []*statement { return append([]*statement{s.head}, s.body...) }

func isHeading(word string) bool {
	return slices.Contains([]string{
		"global", "defaults", "frontend", "backend", "listen", "resolvers", "userlist", "peers", "mailers", "cache",
		"program", "ring", "http-errors", "log-forward", "fcgi-app", "crt-store", "traces", "acme", "log-profile",
	}, word)
}

// parser reads files into sections.
type parser struct {
	report   *report.Report
	env      func(string) (string, bool)
	set      map[string]*string // by setenv and its like; nil: unset
	at       source.Pos
	blocks   []block
	sections []*section
	current  *section
	count    int
}

func (p *parser) lookup(name string) (string, bool) {
	switch name {
	case ".FILE":
		return p.at.File, true
	case ".LINE":
		return strconv.Itoa(p.at.Line), true
	case ".SECTION":
		if p.current == nil {
			return "", true
		}
		return cmp.Or(p.current.name(), p.current.kind()), true
	}
	if value, known := p.set[name]; known && value != nil {
		return *value, true
	} else if known {
		return "", false
	}
	return p.env(name)
}

func (p *parser) read(f *source.File) error {
	p.current = nil
	size := 0
	for i, line := range f.Lines {
		p.at = f.Pos(i)
		l := lexer{env: p.lookup}
		if err := l.split(line); err != nil {
			return p.at.Errorf("%v", err)
		}
		if len(l.words) == 0 {
			continue
		}
		if p.count, size = p.count+1, size+l.size; p.count > source.MaxStatements || size > source.MaxFileSize {
			return p.at.Errorf("here the file passes the limit of %d statements, or of %d MiB with its variables",
				source.MaxStatements, source.MaxFileSize>>20)
		}
		if err := p.take(&statement{p.at, l.words, l.unset}); err != nil {
			return err
		}
	}
	if len(p.blocks) > 0 {
		return p.blocks[len(p.blocks)-1].at.Errorf(".if has no .endif")
	}
	return nil
}

func (p *parser) take(s *statement) error {
	name := s.keyword()
	p.report.Expect(s.at, name[:min(len(name), 60)])
	switch word := s.words[0]; {
	case word == ".if", word == ".elif", word == ".else", word == ".endif":
		return p.conditional(s)
	case p.skipping():
		p.report.NotNeeded(s.at, "its .if does not hold")
	case word == ".alert":
		return s.at.Errorf("the file stops itself: %s", escape.Quote(s.arg(1)))
	case word == ".diag", word == ".notice", word == ".warning":
		p.report.NotNeeded(s.at, "it only prints a message")
	case isHeading(word):
		p.current = &section{head: s}
		p.sections = append(p.sections, p.current)
	case p.current == nil:
		return s.at.Errorf("%s stands before any section, such as global, defaults or frontend", escape.Quote(word))
	case p.current.kind() == "global" && p.setEnv(s):
		p.report.Converted(s.at)
	default:
		p.current.body = append(p.current.body, s)
	}
	return nil
}

func (p *parser) setEnv(s *statement) bool {
	value := s.arg(2)
	switch s.words[0] {
	case "presetenv", "setenv":
		if _, known := p.lookup(s.arg(1)); !known || s.words[0] == "setenv" {
			p.set[s.arg(1)] = &value
			if s.unset != "" {
				p.set[s.arg(1)] = nil
			}
		}
	case "unsetenv":
		for _, name := range s.from(1) {
			p.set[name] = nil
		}
	default:
		return false
	}
	return true
}
