// Package notice declares every warning and every kind of event, each once, with
// its severity and its remedy. The names are stable. A test holds the tables of
// docs/operate/troubleshooting.md to these lists.
package notice

import (
	"cmp"
	"slices"
)

// Severity is how much something matters.
type Severity string

// The severities.
const (
	SeverityProblem Severity = "problem" // something does not work, or will not
	SeverityWarning Severity = "warning"
	SeverityNote    Severity = "note"
	SeverityGood    Severity = "good" // of an event only: something works, or works again
)

// Compare puts the graver first.
func (s Severity) Compare(other Severity) int {
	rising := []Severity{SeverityGood, SeverityNote, SeverityWarning, SeverityProblem}
	return cmp.Compare(slices.Index(rising, other), slices.Index(rising, s))
}

// Code names a warning. Only this package makes one, or else it is decoded: a
// newer node's code is kept, though nothing is known of it.
type Code struct{ name }

// Kind names an event, as a Code does a warning.
type Kind struct{ name }

// Kind is the event that tells of the warning's beginning, if it is declared alsoEvent.
func (c Code) Kind() Kind { return Kind(c) }

// name is a struct, so that no string constant converts to it.
type name struct{ text string }

func (n name) String() string               { return n.text }
func (n name) MarshalText() ([]byte, error) { return []byte(n.text), nil }

func (n *name) UnmarshalText(text []byte) error {
	n.text = string(text)
	return nil
}

type trait int

const (
	inMessage trait = iota // each message says what to do, so only the manual shows the remedy
	alsoEvent              // an event of the same name tells of its beginning
)

type declaration struct {
	severity Severity
	remedy   string
	traits   []trait
}

// advice is what users are shown beside a message.
func (d declaration) advice() string {
	if slices.Contains(d.traits, inMessage) {
		return ""
	}
	return d.remedy
}

// These are filled as the package starts, and only read afterwards.
var codes, kinds = map[Code]declaration{}, map[Kind]declaration{}

func warning(text string, severity Severity, remedy string, traits ...trait) Code {
	code := Code{name{text}}
	codes[code] = declaration{severity, remedy, traits}
	if slices.Contains(traits, alsoEvent) {
		kinds[code.Kind()] = codes[code]
	}
	return code
}

func event(text string, severity Severity, remedy string) Kind {
	kind := Kind{name{text}}
	kinds[kind] = declaration{severity: severity, remedy: remedy}
	return kind
}
