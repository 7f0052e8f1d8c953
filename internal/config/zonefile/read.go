package zonefile

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"

	"drover/internal/escape"
)

// reader is what carries over from one entry of a text to the next.
type reader struct {
	*Builder
	origin string
	owner  string // of the last record
	depth  int    // of $INCLUDE
	ttls   *ttls  // shared with included files, as in BIND
}

// ttls finds the TTL of a record that states none.
type ttls struct {
	value uint32
	known bool
	fixed bool // by $TTL; otherwise value is the last one stated (RFC 1035, 5.1)
}

// Read adds the records of a text, whose origin starts as the zone's apex.
func (b *Builder) Read(t Text) {
	reader{Builder: b, origin: b.apex, ttls: &ttls{}}.read(t)
}

// read has its own copy of r, so an included file changes no origin or owner of
// the file that includes it.
func (r reader) read(t Text) {
	if !r.charge(len(t.Data), t.Place) {
		return
	}
	r.records = slices.Grow(r.records, min(bytes.Count(t.Data, []byte("\n")), MaxRecords))
	for s := newScanner(t); !r.givenUp(); {
		e, ok := s.next()
		if !ok {
			return
		}
		at, err := Place{t.File, e.line}, e.err
		switch {
		case err != nil:
		case strings.HasPrefix(e.words[0], "#"), strings.HasPrefix(e.words[0], "//"):
			err = errors.New("a comment in a zone file starts with a semicolon")
		case strings.HasPrefix(e.words[0], "$"):
			err = r.directive(e.words[0], e.words[1:], at)
		case e.indented:
			err = r.indented(e.words, at)
		default:
			if r.owner, err = Name(e.words[0], r.origin); err == nil {
				err = r.record(r.owner, e.words[1:], at)
			}
		}
		if err != nil {
			r.errorf(at, "%v", err)
		}
	}
}

func (r *reader) charge(size int, at Place) bool {
	r.budget.text += size
	if r.budget.text > MaxText {
		r.errorf(at, "with $INCLUDE and $GENERATE written out, the zones pass the limit of %d MiB", MaxText>>20)
	}
	return !r.budget.spent()
}

func (r *reader) indented(words []string, at Place) error {
	const hint = "an indented line belongs to the name above it, and a new name starts in the first column"
	if r.owner == "" {
		return errors.New("this record has no name: " + hint)
	}
	err := r.record(r.owner, words, at)
	if errors.Is(err, errNoType) {
		return fmt.Errorf("%w; %s", err, hint)
	}
	return err
}

func (r *reader) directive(name string, args []string, at Place) error {
	switch strings.ToUpper(name) {
	case "$TTL":
		if len(args) != 1 {
			return errors.New("expected $TTL and one time, such as 3600 or 1h")
		}
		ttl, err := parseTTL(args[0])
		*r.ttls = ttls{value: ttl, known: true, fixed: true}
		return err
	case "$ORIGIN":
		if len(args) != 1 {
			return errors.New("expected $ORIGIN and one name")
		}
		origin, err := Name(args[0], r.origin)
		if err == nil {
			r.origin = origin
		}
		return err
	case "$INCLUDE":
		return r.includeFile(args)
	case "$GENERATE":
		return r.generate(args, at)
	}
	return fmt.Errorf("expected $TTL, $ORIGIN, $INCLUDE or $GENERATE, not %s", escape.Quote(name))
}

func (r *reader) includeFile(args []string) (err error) {
	inner := *r
	inner.depth++
	switch {
	case len(args) == 0 || len(args) > 2:
		return errors.New("expected $INCLUDE, a file and perhaps an origin")
	case inner.depth > MaxIncludeDepth:
		return fmt.Errorf("$INCLUDE is nested more than %d deep; does a file include itself?", MaxIncludeDepth)
	case len(args) == 2:
		if inner.origin, err = Name(args[1], r.origin); err != nil {
			return err
		}
	}
	t, err := r.include(unquote(args[0]))
	if err == nil {
		inner.read(t)
	}
	return err
}

func unquote(word string) string {
	if len(word) >= 2 && word[0] == '"' && word[len(word)-1] == '"' {
		return strings.ReplaceAll(word[1:len(word)-1], `\"`, `"`)
	}
	return word
}
