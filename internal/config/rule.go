package config

import "regexp"

// Fact is something known of a client or a request. Name completes the variables
// that stand for many, as in header.Accept.
type Fact struct {
	Variable Variable
	Name     string
}

// The facts that rules and conditions mostly use.
const (
	VarMethod     Variable = "method"
	VarPath       Variable = "path"
	VarQuery      Variable = "query"
	VarVersion    Variable = "version"
	VarServerName Variable = "server_name"
	VarALPN       Variable = "alpn"
	VarOpening    Variable = "opening"
	VarBackendsUp Variable = "backends_up"
	VarStatus     Variable = "status"

	VarHeader         Variable = "header"
	VarHeaderItem     Variable = "header_item"
	VarResponseHeader Variable = "response_header"
	VarCookie         Variable = "cookie"
	VarParam          Variable = "param"
	// VarGroup is a group of a Rewrite's Regex, whose digit is the Name.
	VarGroup Variable = "group"
)

// Condition is one of: All, Any, Not, or a test of a fact. A test holds if any
// value of the fact passes; with no patterns, if the fact has a value.
type Condition struct {
	All, Any []Condition
	Not      *Condition

	Of                           Fact
	Is, Prefix, Suffix, Contains []string // in lower case with IgnoreCase
	IgnoreCase                   bool
	Regex                        []*regexp.Regexp
	In                           Subnets
	Between                      *Interval
}

// Interval is the whole numbers from Low to High.
type Interval struct{ Low, High int }

// Reads reports whether the condition, which may be nil, tests one of the variables.
func (c *Condition) Reads(variables ...Variable) bool {
	if c == nil {
		return false
	}
	for _, variable := range variables {
		if c.Of.Variable == variable {
			return true
		}
	}
	for _, parts := range [][]Condition{c.All, c.Any} {
		for i := range parts {
			if parts[i].Reads(variables...) {
				return true
			}
		}
	}
	return c.Not.Reads(variables...)
}

// Rule does one thing to the messages that meet its condition. A rule sees what
// the rules before it have done.
type Rule struct {
	When *Condition // nil: always

	Headers HeaderEdits
	Rewrite *Rewrite

	// These end a request.
	Redirect *Redirect
	Respond  *Page
	Reject   bool
}

// Rewrite replaces a part of a message as a whole.
type Rewrite struct {
	Of    Fact
	Regex *regexp.Regexp // if set, only a value that it matches is replaced
	To    Template
}

// Compression is which responses are compressed.
type Compression struct {
	Types []string // the starts of content types, in lower case
}
