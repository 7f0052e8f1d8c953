package zonefile

import (
	"errors"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

// entry is a record or a directive: one line, or several in parentheses.
type entry struct {
	line     int
	indented bool
	words    []string // with their quotes and backslashes
	err      error
}

// scanner splits a text into entries.
type scanner struct {
	rest  string
	line  int
	words []string // reused by each entry
}

var lineEnds = strings.NewReplacer("\r\r\n", "\n", "\r\n", "\n", "\r", "\n", "\n\ufeff", "\n")

func newScanner(t Text) *scanner {
	return &scanner{rest: lineEnds.Replace(string(t.Data)), line: t.Line - 1}
}

func (s *scanner) next() (e entry, ok bool) {
	s.words = s.words[:0]
	for depth := 0; s.rest != ""; {
		var line string
		line, s.rest, _ = strings.Cut(s.rest, "\n")
		s.line++
		if depth == 0 {
			e = entry{line: s.line, indented: strings.HasPrefix(line, " ") || strings.HasPrefix(line, "\t")}
		}
		var err error
		if depth, err = s.split(line, depth); err != nil {
			return entry{line: s.line, err: err}, true
		}
		if depth == 0 && len(s.words) > 0 {
			e.words = s.words
			return e, true
		}
		if depth > 0 && s.rest == "" {
			return entry{line: e.line, err: errors.New("a parenthesis of this record is never closed")}, true
		}
	}
	return entry{}, false
}

// split takes the words of a line, and returns how many parentheses stay open.
func (s *scanner) split(line string, depth int) (int, error) {
	for i := 0; i < len(line); {
		switch line[i] {
		case ';':
			return depth, nil
		case ' ', '\t':
		case '(':
			depth++
		case ')':
			depth--
			if depth < 0 {
				return 0, errors.New("this line closes a parenthesis that is not open")
			}
		default:
			n, err := wordLength(line[i:])
			if err != nil {
				return 0, err
			}
			s.words = append(s.words, line[i:i+n])
			i += n
			continue
		}
		i++
	}
	return depth, nil
}

func wordLength(text string) (int, error) {
	quoted, escaped := false, false
	for i, r := range text {
		switch {
		case escaped:
			escaped = false
		case r == '\\':
			escaped = true
		case r == '"':
			quoted = !quoted
		case quoted:
		case r == ' ', r == '\t', r == ';', r == '(', r == ')':
			return i, nil
		case r == 0:
			return 0, errors.New("this line has NUL bytes, so the file is binary, or UTF-16 without a byte order mark; save it as text in UTF-8")
		case r == '“', r == '”':
			return 0, fmt.Errorf(`this line has the typographic quote %c; use "`, r)
		case r < ' ', r >= utf8.RuneSelf-1 && !unicode.IsPrint(r):
			return 0, fmt.Errorf("this line has the invisible character %U; remove it, or use a plain space", r)
		}
	}
	switch {
	case quoted:
		return 0, errors.New("a quote on this line is never closed")
	case escaped:
		return 0, errors.New("this line ends with a backslash; to continue a record on the next line, use parentheses")
	}
	return len(text), nil
}
