// Package report records what became of each statement of the imported files.
package report

import (
	"cmp"
	"fmt"
	"slices"

	"drover/internal/escape"
	"drover/internal/importer/source"
)

// Kind is what became of a statement.
type Kind string

// The kinds, from the least to the most serious.
const (
	Converted   Kind = "converted"
	NotNeeded   Kind = "not needed" // leaving it out changes nothing that clients see
	Changed     Kind = "changed"    // drover does this in another way
	ToDo        Kind = "to do"      // the files do not tell; the user must
	Unsupported Kind = "unsupported"
	Error       Kind = "error" // unsupported, and something is left out for it
)

// Fails reports whether the kind makes the import incomplete.
func (k Kind) Fails() bool { return k == Unsupported || k == Error }

// Quiet reports whether the kind needs nobody's attention.
func (k Kind) Quiet() bool { return k == Converted || k == NotNeeded }

// Entry is one verdict.
type Entry struct {
	source.Pos
	Kind      Kind
	Statement string // what Expect called it; may be empty
	Message   string
}

// String gives "file:line: kind: statement: message", on one line.
func (e Entry) String() string {
	var s string
	for _, part := range []string{e.Pos.String(), string(e.Kind), e.Statement, e.Message} {
		if part != "" && s != "" {
			s += ": "
		}
		s += part
	}
	return escape.Printable(s)
}

// Report collects verdicts. The zero value is ready to use.
type Report struct {
	entries    []Entry
	seen       map[Entry]bool
	statements map[source.Pos]string
	files      map[string]int // in the order in which they came up
}

// Expect announces a statement. One that gets no verdict counts as unsupported,
// so none is lost silently. Its name is shown, and must not hold a password.
func (r *Report) Expect(at source.Pos, name string) {
	if r.statements == nil {
		r.statements = map[source.Pos]string{}
	}
	r.note(at)
	r.statements[at] = name
}

// Converted says that the output does what the statement did.
func (r *Report) Converted(at source.Pos) { r.Add(at, Converted, "") }

// NotNeeded says why leaving the statement out changes nothing that clients see.
func (r *Report) NotNeeded(at source.Pos, format string, args ...any) {
	r.Add(at, NotNeeded, fmt.Sprintf(format, args...))
}

// Changed says how drover's behaviour differs.
func (r *Report) Changed(at source.Pos, format string, args ...any) {
	r.Add(at, Changed, fmt.Sprintf(format, args...))
}

// ToDo says what the user must supply or look at. It does not fail the import.
func (r *Report) ToDo(at source.Pos, format string, args ...any) {
	r.Add(at, ToDo, fmt.Sprintf(format, args...))
}

// Unsupported says what drover cannot do.
func (r *Report) Unsupported(at source.Pos, format string, args ...any) {
	r.Add(at, Unsupported, fmt.Sprintf(format, args...))
}

// Guard is Unsupported for a statement that restricts access. The caller must
// leave out what it guards, which is named as in `the balancer "web"`.
func (r *Report) Guard(at source.Pos, guarded, format string, args ...any) {
	r.Add(at, Error, fmt.Sprintf(format, args...)+"; it guards access, so "+guarded+" is left out")
}

// Add records a verdict. A statement may get several, and repeats are dropped.
func (r *Report) Add(at source.Pos, kind Kind, message string) {
	e := Entry{Pos: at, Kind: kind, Message: message}
	if r.seen == nil {
		r.seen = map[Entry]bool{}
	}
	if !r.seen[e] {
		r.seen[e] = true
		r.note(at)
		r.entries = append(r.entries, e)
	}
}

func (r *Report) note(at source.Pos) {
	if r.files == nil {
		r.files = map[string]int{}
	}
	if _, known := r.files[at.File]; !known {
		r.files[at.File] = len(r.files)
	}
}

// Entries returns the verdicts in file order. "Converted" gives way to any other
// verdict but "not needed", which gives way to all.
func (r *Report) Entries() []Entry {
	rank := func(k Kind) int {
		switch k {
		case NotNeeded:
			return 1
		case Converted:
			return 2
		default:
			return 3
		}
	}
	best := map[source.Pos]int{}
	for _, e := range r.entries {
		best[e.Pos] = max(best[e.Pos], rank(e.Kind))
	}
	var entries []Entry
	for _, e := range r.entries {
		if rank(e.Kind) == best[e.Pos] {
			e.Statement = r.statements[e.Pos]
			entries = append(entries, e)
		}
	}
	for at, name := range r.statements {
		if best[at] == 0 {
			entries = append(entries, Entry{at, Unsupported, name, "drover has nothing like it"})
		}
	}
	slices.SortStableFunc(entries, func(a, b Entry) int {
		return cmp.Or(cmp.Compare(r.files[a.File], r.files[b.File]), cmp.Compare(a.Line, b.Line), cmp.Compare(a.Index, b.Index))
	})
	// The rounds of a loop, or two statements of one line, may have the same to say.
	return slices.CompactFunc(entries, func(a, b Entry) bool {
		a.Index = b.Index
		return a == b
	})
}
