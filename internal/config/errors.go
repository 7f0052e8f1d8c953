package config

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"

	"drover/internal/escape"
	"drover/internal/phrase"
)

// Error is one mistake in a config, or one warning about it.
type Error struct {
	File    string `json:"file"`
	Line    int    `json:"line"`   // from 1; 0 if it is about the whole file
	Column  int    `json:"column"` // from 1, in characters
	Key     string `json:"key"`    // such as balancers.api.listen[0]; may be empty
	Message string `json:"message"`

	unbundled bool // it is about a file that the config names and the bundle lacks
}

// Error gives "file:line:column: key: message", on one line.
func (e Error) Error() string {
	s := e.File
	if e.Line > 0 {
		s += fmt.Sprintf(":%d:%d", e.Line, e.Column)
	}
	if e.Key != "" {
		s += ": " + e.Key
	}
	return escape.Printable(s + ": " + e.Message)
}

// Errors is everything found in a config, in file order.
type Errors []Error

// Error gives one line for each.
func (errs Errors) Error() string {
	return strings.Join(phrase.Each(errs, Error.Error), "\n")
}

// position is a place in the config file. The zero value is the whole file.
type position struct{ line, column int }

// report collects errors or warnings.
type report struct {
	file string
	list Errors
	// count includes those that the list had no room for.
	count int
}

func (r *report) add(at position, key, format string, args ...any) {
	r.count++
	if !r.full() {
		r.list = append(r.list, Error{r.file, at.line, at.column, key, fmt.Sprintf(format, args...), slices.ContainsFunc(args, isUnbundled)})
	}
}

func (r *report) full() bool { return r.count > maxErrors }

func (r *report) sorted() Errors {
	other := func(e Error) string { return strings.TrimPrefix(e.File, r.file) } // the config comes first
	slices.SortStableFunc(r.list, func(a, b Error) int {
		return cmp.Or(cmp.Compare(other(a), other(b)), cmp.Compare(a.Line, b.Line), cmp.Compare(a.Column, b.Column))
	})
	seen := map[Error]bool{}
	list := slices.DeleteFunc(r.list, func(e Error) bool {
		defer func() { seen[e] = true }()
		return seen[e]
	})
	if r.full() {
		list = append(list, Error{File: r.file, Message: fmt.Sprintf("only the first %d findings are shown", maxErrors)})
	}
	return list
}

// nearest returns the choice that given is most likely a slip for, or "".
func nearest(given string, choices []string) string {
	if len(given) > maxNameSize {
		return ""
	}
	given = strings.ToLower(given)
	best, least := "", min(len(given)/2, 3)+1
	for _, choice := range choices {
		if len(choice) > maxNameSize {
			continue
		}
		lower := strings.ToLower(choice)
		distance := levenshtein.ComputeDistance(given, lower)
		if len(given) >= 4 && len(lower) >= 4 && (strings.HasPrefix(lower, given) || strings.HasPrefix(given, lower)) {
			distance = min(distance, 2)
		}
		if distance < least {
			best, least = choice, distance
		}
	}
	return best
}

// didYouMean ends a message with a suggestion, if there is one.
func didYouMean(given string, choices []string) string {
	if best := nearest(given, choices); best != "" {
		return "; did you mean " + escape.Quote(best) + "?"
	}
	return ""
}

// oneOf gives "a, b or c".
func oneOf(choices []string) string {
	if len(choices) < 2 {
		return strings.Join(choices, "")
	}
	last := len(choices) - 1
	return strings.Join(choices[:last], ", ") + " or " + choices[last]
}
