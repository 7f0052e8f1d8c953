package keepalived

import (
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"drover/internal/escape"
	"drover/internal/importer/report"
	"drover/internal/importer/source"
)

// statement is a keyword with its arguments and its block, or an entry of a list.
type statement struct {
	at    source.Pos
	words []string // never empty
	raw   string   // as written
	block []*statement

	verdicts []report.Entry
}

// parse reads lines as nested blocks.
func parse(lines []line) ([]*statement, error) {
	open := []*statement{{}}
	var last *statement // may still get a block
	indexes := map[source.Pos]int{}
	for _, l := range lines {
		for rest := l.text; rest != ""; rest = strings.TrimSpace(rest) {
			top := open[len(open)-1]
			switch {
			case rest[0] == '{' && last == nil:
				return nil, l.at.Errorf("this { follows no keyword")
			case rest[0] == '{' && len(open) > source.MaxNesting:
				return nil, l.at.Errorf("blocks are nested deeper than the limit of %d", source.MaxNesting)
			case rest[0] == '{':
				open, last, rest = append(open, last), nil, rest[1:]
			case rest[0] == '}' && len(open) == 1:
				return nil, l.at.Errorf("this } closes no block")
			case rest[0] == '}':
				open, last, rest = open[:len(open)-1], nil, rest[1:]
			default:
				words, end, closed := split(rest)
				if !closed {
					return nil, l.at.Errorf("a quote is not closed")
				}
				indexes[l.at]++
				last = &statement{at: l.at, words: words, raw: rest[:end]}
				last.at.Index = indexes[l.at]
				top.block, rest = append(top.block, last), rest[end:]
			}
		}
	}
	top := open[len(open)-1]
	if len(open) > 1 {
		return nil, top.at.Errorf("the block of %s is never closed", escape.Quote(top.words[0]))
	}
	return open[0].block, nil
}

// split reads words up to a brace or the end. text starts with a word.
func split(text string) (words []string, end int, closed bool) {
	for end < len(text) {
		rest := text[end:]
		switch c := rest[0]; {
		case c == '{' || c == '}':
			return words, end, true
		case c == ' ' || c == '\t':
			end++
		case c == '"' || c == '\'' && len(words) > 0 && runsCommand(words[0]):
			n := closingQuote(rest)
			if n < 0 {
				return nil, 0, false
			}
			words, end = append(words, rest[1:n]), end+n+1
		default:
			n := wordEnd(rest)
			words, end = append(words, rest[:n]), end+n
		}
	}
	return words, end, true
}

func closingQuote(text string) int {
	for i := 1; i < len(text); i++ {
		switch text[i] {
		case '\\':
			i++
		case text[0]:
			return i
		}
	}
	return -1
}

// wordEnd keeps a ${NAME} that has no value in its word, for the message about it.
func wordEnd(text string) int {
	for i := 0; i < len(text); i++ {
		if strings.HasPrefix(text[i:], "${") && strings.Contains(text[i:min(i+80, len(text))], "}") {
			i += strings.IndexByte(text[i:], '}')
		} else if strings.IndexByte(" \t\"{}", text[i]) >= 0 {
			return i
		}
	}
	return len(text)
}

func (s *statement) keyword() string { return s.words[0] }

// arg returns argument i, counted from 1, or "".
func (s *statement) arg(i int) string {
	if i < len(s.words) {
		return s.words[i]
	}
	return ""
}

// after returns the word after an option, or "".
func (s *statement) after(option string) string {
	if i := slices.Index(s.words[1:], option); i >= 0 {
		return s.arg(i + 2)
	}
	return ""
}

func (s *statement) judge(kind report.Kind, format string, args ...any) {
	s.verdicts = append(s.verdicts, report.Entry{Kind: kind, Message: fmt.Sprintf(format, args...)})
}

func (s *statement) converted()                        { s.judge(report.Converted, "") }
func (s *statement) notNeeded(f string, args ...any)   { s.judge(report.NotNeeded, f, args...) }
func (s *statement) changed(f string, args ...any)     { s.judge(report.Changed, f, args...) }
func (s *statement) toDo(f string, args ...any)        { s.judge(report.ToDo, f, args...) }
func (s *statement) unsupported(f string, args ...any) { s.judge(report.Unsupported, f, args...) }

// covered gives the statements in s's block the verdict that s has.
func (s *statement) covered() {
	for _, inner := range s.block {
		if kind := s.verdicts[len(s.verdicts)-1].Kind; kind.Quiet() {
			inner.verdicts = append(inner.verdicts, s.verdicts[len(s.verdicts)-1])
			inner.covered()
		}
	}
	if !s.verdicts[len(s.verdicts)-1].Kind.Quiet() {
		s.block = nil // one message is enough
	}
}

// number reads a word as a whole number. It converts s, or says what is wrong.
func (s *statement) number(word string, low, high, fallback int) int {
	n, err := strconv.Atoi(word)
	if err != nil || n < low || n > high {
		s.unsupported("expected a number from %d to %d, not %s", low, high, escape.Quote(word))
		return fallback
	}
	s.converted()
	return n
}

// seconds is number for the time in the first argument. 0 stands for the default.
func (s *statement) seconds(fallback time.Duration) time.Duration {
	const least, most = 10 * time.Millisecond, time.Hour
	seconds, err := strconv.ParseFloat(s.arg(1), 64)
	if err != nil || !(seconds >= 0 && seconds < 1e9) {
		s.unsupported("expected seconds, not %s", escape.Quote(s.arg(1)))
		return fallback
	}
	s.converted()
	d := time.Duration(math.Round(seconds*1000)) * time.Millisecond
	if d == 0 {
		return fallback
	}
	if d < least || d > most {
		d = min(max(d, least), most)
		s.changed("becomes %s, which is drover's limit", d)
	}
	return d
}

// ip is number for an IP.
func (s *statement) ip(word string) (netip.Addr, bool) {
	ip, err := netip.ParseAddr(word)
	if err != nil {
		s.unsupported("expected an IP, not %s", escape.Quote(word))
		return ip, false
	}
	s.converted()
	return ip.Unmap().WithZone(""), true
}

// on reads a switch, which is on without an argument.
func (s *statement) on() bool {
	return !slices.Contains([]string{"off", "false", "no"}, s.arg(1))
}

// account reports every statement, also those that nothing has looked at.
func account(r *report.Report, statements []*statement) {
	for _, s := range statements {
		if len(s.verdicts) == 0 {
			s.judgeByKeyword()
			s.covered()
		}
		name := s.keyword()
		if len(name) > 48 || name == "" {
			name = escape.Quote(name)
		}
		r.Expect(s.at, name)
		for _, v := range s.verdicts {
			r.Add(s.at, v.Kind, v.Message)
		}
		account(r, s.block)
	}
}
