package haproxy

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"drover/internal/importer/source"
)

// block is an open .if (section 2.4).
type block struct {
	at            source.Pos
	active, taken bool
	hasElse       bool
}

func (p *parser) skipping() bool {
	return slices.ContainsFunc(p.blocks, func(b block) bool { return !b.active })
}

// conditional acts on .if, .elif, .else and .endif.
func (p *parser) conditional(s *statement) error {
	word := s.words[0]
	if word == ".if" {
		if len(p.blocks) == source.MaxNesting {
			return s.at.Errorf("blocks are nested deeper than the limit of %d", source.MaxNesting)
		}
		p.blocks = append(p.blocks, block{at: s.at, taken: p.skipping()})
	}
	last := len(p.blocks) - 1
	if last < 0 || p.blocks[last].hasElse && word != ".endif" {
		return s.at.Errorf("%s has no .if", word)
	}
	p.report.Converted(s.at)
	switch b := &p.blocks[last]; {
	case word == ".endif":
		p.blocks = p.blocks[:last]
	case b.taken || word == ".else":
		b.active, b.taken, b.hasElse = !b.taken, true, word == ".else"
	default:
		e := expression{rest: strings.Join(s.words[1:], ""), env: p.lookup}
		b.active = e.rest != "" && e.or(0)
		if e.bad || e.rest != "" {
			return s.at.Errorf("the condition cannot be read")
		}
		b.taken = b.active
		p.report.Changed(s.at, "is decided once, as %t: by the environment of the import, and as for HAProxy 2.6 with TLS", b.active)
	}
	return nil
}

// expression evaluates the condition of a block.
type expression struct {
	rest string
	env  func(string) (string, bool)
	bad  bool
}

func (e *expression) take(token string) (found bool) {
	e.rest, found = strings.CutPrefix(e.rest, token)
	return found
}

func (e *expression) or(depth int) (value bool) {
	for more := true; more; more = e.take("||") {
		all := e.term(depth)
		for e.take("&&") {
			all = e.term(depth) && all
		}
		value = value || all
	}
	return value
}

var predicate = regexp.MustCompile(`^(?:(-?\d+)|(\w+)\(([^,()]*)(?:,([^()]*))?\))`)

func (e *expression) term(depth int) bool {
	switch {
	case depth > source.MaxNesting:
	case e.take("!"):
		return !e.term(depth + 1)
	case e.take("("):
		value := e.or(depth + 1)
		e.bad = !e.take(")") || e.bad
		return value
	case predicate.MatchString(e.rest):
		m := predicate.FindStringSubmatch(e.rest)
		e.rest = e.rest[len(m[0]):]
		switch m[2] {
		case "":
			return strings.Trim(m[1], "-0") != ""
		case "defined":
			_, defined := e.env(m[3])
			return defined
		case "feature":
			return slices.Contains([]string{"OPENSSL", "THREAD", "EPOLL", "PROMEX"}, m[3])
		case "streq", "strneq":
			return m[3] == m[4] == (m[2] == "streq")
		case "version_atleast", "version_before":
			return isReleased(m[3]) == (m[2] == "version_atleast")
		}
	}
	e.bad = true
	return false
}

// isReleased reports whether a version is at most 2.6.
func isReleased(version string) bool {
	var numbers []int
	for part := range strings.FieldsFuncSeq(version, func(r rune) bool { return r == '.' || r == '-' }) {
		n, _ := strconv.Atoi(part) // dev19 counts as 0
		numbers = append(numbers, n)
	}
	return slices.Compare(numbers, []int{2, 7}) < 0
}
