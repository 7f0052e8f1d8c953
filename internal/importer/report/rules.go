package report

import (
	"regexp"
	"strings"
	"sync"
)

// Rule is the verdict on keywords whose arguments do not matter.
type Rule struct {
	Kind     Kind
	Why      string
	keywords func() *regexp.Regexp
}

// NewRule takes patterns for whole keywords, with white space between them.
func NewRule(kind Kind, why, patterns string) Rule {
	return Rule{kind, why, sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile("^(" + strings.Join(strings.Fields(patterns), "|") + ")$")
	})}
}

// Rules are tried in order.
type Rules []Rule

// Find returns the first rule for a keyword.
func (rules Rules) Find(keyword string) (Rule, bool) {
	for _, r := range rules {
		if r.keywords().MatchString(keyword) {
			return r, true
		}
	}
	return Rule{}, false
}
