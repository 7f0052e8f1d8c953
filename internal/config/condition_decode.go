package config

import (
	"math"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"drover/internal/escape"
)

// maxRegex bounds a regular expression, and with it the time that a match takes.
const maxRegex = 4096

// scope is a place in the config, as far as it decides which facts are known.
type scope uint8

const (
	inConnection scope = 1 << iota // mode tcp
	inRequest
	inResponse
	inRewrite // beside a regex
)

const inHTTP = inRequest | inResponse

type variableInfo struct {
	variable Variable
	known    scope
	named    bool
}

func variableTable() []variableInfo {
	const always = inConnection | inHTTP
	return []variableInfo{
		{VarClientIP, always, false}, {VarClientPort, always, false}, {VarClientSubject, always, false},
		{VarServerIP, always, false}, {VarServerPort, always, false}, {VarScheme, always, false},
		{VarHost, inHTTP, false}, {VarHostname, inHTTP, false}, {VarURI, inHTTP, false},
		{VarPath, inHTTP, false}, {VarQuery, inHTTP, false}, {VarMethod, inHTTP, false}, {VarVersion, inHTTP, false},
		{VarServerName, always, false}, {VarALPN, always, false}, {VarOpening, inConnection, false},
		{VarBackendsUp, always, false}, {VarBackendsUp, always, true}, {VarStatus, inResponse, false},
		{VarHeader, inHTTP, true}, {VarHeaderItem, inHTTP, true}, {VarCookie, inHTTP, true}, {VarParam, inHTTP, true},
		{VarResponseHeader, inResponse, true},
	}
}

// fact reads text, which is v or a part of it, as the name of a fact.
func (v value) fact(text string, where scope) Fact {
	if where&inRewrite != 0 && len(text) == 1 && isDigits(text) {
		return Fact{VarGroup, text}
	}
	variable, name, named := strings.Cut(text, ".")
	var names []string
	for _, info := range variableTable() {
		switch {
		case info.known&where == 0:
		case info.variable == Variable(variable) && info.named == named:
			return v.namedFact(Fact{info.variable, name}, named)
		case info.named:
			names = append(names, string(info.variable)+".NAME")
		default:
			names = append(names, string(info.variable))
		}
	}
	v.errorf("no variable is named %s; expected %s%s", escape.Quote(text), oneOf(names), didYouMean(text, names))
	return Fact{}
}

func (v value) namedFact(f Fact, named bool) Fact {
	switch {
	case !named:
	case f.Variable == VarBackendsUp:
		v.d.countedRoutes = append(v.d.countedRoutes, placed[string]{f.Name, v})
	case f.Name == "" || f.Variable != VarParam && !httpguts.ValidHeaderFieldName(f.Name):
		v.errorf("%s cannot be the name of a %s", escape.Quote(f.Name), f.Variable)
	case f.Variable != VarCookie && f.Variable != VarParam:
		if f.Name = strings.ToLower(f.Name); f.Name == "host" && f.Variable != VarResponseHeader {
			return Fact{Variable: VarHost}
		}
	}
	return f
}

// checkCountedRoutes looks up the routes that the balancer's backends_up have named.
func (d *decoder) checkCountedRoutes(b *Balancer) {
	for _, named := range d.countedRoutes {
		if !slices.ContainsFunc(b.Routes, func(r Route) bool { return r.Name == named.setting && len(r.Backends) > 0 }) {
			named.from.errorf("no route with backends of its own is named %s", escape.Quote(named.setting))
		}
	}
	d.countedRoutes = nil
}

// condition reads a condition, or a list of those that must all hold.
func (v value) condition(where scope) *Condition {
	if !v.given() {
		return nil
	}
	if v.is(listNode) {
		return &Condition{All: v.conditions(where)}
	}
	f := v.fields("a map such as {of: path, prefix: /api}")
	ofAt, anyAt, notAt, caseAt := f.get("of"), f.get("any"), f.get("not"), f.get("ignore_case")
	c := &Condition{Any: anyAt.conditions(where), Not: notAt.condition(where), IgnoreCase: caseAt.boolean(false)}
	if text, ok := ofAt.scalar("a variable, such as path"); ok {
		c.Of = ofAt.fact(text, where)
	}
	tests := f.tests(c)
	switch {
	case !f.done():
	case (anyAt.given() || notAt.given()) && len(f.values) > 1:
		v.errorf("`any` and `not` stand alone; put conditions that must all hold in a list")
	case !anyAt.given() && !notAt.given() && !ofAt.given():
		v.errorf("needs one of the keys of, any or not")
	case tests > 1:
		v.errorf("has more than one test; put them in a list, or under `any`")
	}
	return c
}

func (v value) conditions(where scope) (all []Condition) {
	for _, item := range v.atLeastOne("condition") {
		all = append(all, *item.condition(where))
	}
	return all
}

// tests reads the tests of a fact, and counts them.
func (f *fields) tests(c *Condition) (count int) {
	c.Is, c.Prefix = f.get("is").patterns(c.IgnoreCase), f.get("prefix").patterns(c.IgnoreCase)
	c.Suffix, c.Contains = f.get("suffix").patterns(c.IgnoreCase), f.get("contains").patterns(c.IgnoreCase)
	for _, item := range f.get("regex").atLeastOne("regular expression") {
		c.Regex = append(c.Regex, item.regex(c.IgnoreCase))
	}
	c.In = f.get("in").addressSet()
	if lowAt, highAt := f.get("at_least"), f.get("at_most"); lowAt.given() || highAt.given() {
		c.Between = &Interval{lowAt.integer(0, 0, math.MaxInt), highAt.integer(math.MaxInt, 0, math.MaxInt)}
		count++
	}
	for _, size := range []int{len(c.Is), len(c.Prefix), len(c.Suffix), len(c.Contains), len(c.Regex), len(c.In)} {
		count += min(size, 1)
	}
	return count
}

func (v value) patterns(lower bool) (texts []string) {
	for _, item := range v.atLeastOne("text") {
		if !item.is(scalarNode) {
			item.mismatch("text")
			continue
		}
		text := []byte(item.node.text)
		for i, c := range text {
			if lower && 'A' <= c && c <= 'Z' {
				text[i] += 'a' - 'A'
			}
		}
		texts = append(texts, string(text))
	}
	return texts
}

func (v value) regex(ignoreCase bool) *regexp.Regexp {
	if !v.is(scalarNode) {
		v.mismatch("a regular expression")
		return nil
	}
	text := v.node.text
	if len(text) > maxRegex {
		v.errorf("is longer than %d bytes", maxRegex)
		return nil
	}
	if ignoreCase {
		text = "(?i)" + text
	}
	re, err := regexp.Compile(text)
	if err != nil {
		v.errorf("is not a regular expression in RE2's syntax: %s", escape.Quote(strings.TrimPrefix(err.Error(), "error parsing regexp: ")))
	}
	return re
}
