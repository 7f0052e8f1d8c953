package haproxy

import (
	"math"
	"slices"

	"drover/internal/importer/draft"
)

// cond is a condition in drover's terms. The zero value always holds.
type cond struct {
	op    operator
	parts []cond

	fact      string
	test      string // a key such as prefix; empty: the fact has a value
	patterns  []string
	fold      bool
	low, high int // of the test "between"
}

type operator int

const (
	opAll operator = iota
	opAny
	opNot
	opTest
)

func always() cond { return cond{} }
func never() cond  { return cond{op: opAny} }

func (c cond) isAlways() bool { return c.op == opAll && len(c.parts) == 0 }
func (c cond) isNever() bool  { return c.op == opAny && len(c.parts) == 0 }

func constant(holds bool) cond {
	if holds {
		return always()
	}
	return never()
}

func present(fact string) cond { return cond{op: opTest, fact: fact} }

func test(fact, test string, patterns ...string) cond {
	if len(patterns) == 0 {
		return never()
	}
	return cond{op: opTest, fact: fact, test: test, patterns: patterns}
}

func between(fact string, low, high int) cond {
	if low > high {
		return never()
	}
	return cond{op: opTest, fact: fact, test: "between", low: low, high: high}
}

func not(c cond) cond {
	switch {
	case c.isAlways(), c.isNever():
		return constant(c.isNever())
	case c.op == opNot:
		return c.parts[0]
	case c.fact == "scheme" && slices.Equal(c.patterns, []string{"https"}):
		return test("scheme", "is", "http")
	}
	return cond{op: opNot, parts: []cond{c}}
}

func and(parts ...cond) cond {
	if slices.ContainsFunc(parts, cond.isNever) {
		return never()
	}
	return join(opAll, parts)
}

func or(parts ...cond) cond {
	if slices.ContainsFunc(parts, cond.isAlways) {
		return always()
	}
	return join(opAny, parts)
}

// join flattens, and makes one test of alternatives that differ only in their patterns.
func join(op operator, parts []cond) cond {
	joined := cond{op: op}
	for _, part := range parts {
		inner := []cond{part}
		if part.op == op {
			inner = part.parts
		}
		for _, c := range inner {
			if n := len(joined.parts) - 1; op == opAny && n >= 0 && joined.parts[n].extends(c) {
				joined.parts[n].patterns = append(joined.parts[n].patterns, c.patterns...)
			} else {
				c.patterns = slices.Clip(c.patterns)
				joined.parts = append(joined.parts, c)
			}
		}
	}
	if len(joined.parts) == 1 {
		return joined.parts[0]
	}
	return joined
}

func (c cond) extends(other cond) bool {
	return c.patterns != nil && c.fact == other.fact && c.test == other.test && c.fold == other.fold
}

// walk visits the tests.
func (c cond) walk(visit func(cond)) {
	if c.op == opTest {
		visit(c)
	}
	for _, part := range c.parts {
		part.walk(visit)
	}
}

func (c cond) size() (size int) {
	c.walk(func(t cond) { size += 1 + len(t.patterns) })
	return size
}

// node is absent for a condition that always holds. One that never does has no form.
func (c cond) node() *draft.Node {
	var parts []*draft.Node
	for _, part := range c.parts {
		parts = append(parts, part.node())
	}
	switch c.op {
	case opAll:
		return list(parts)
	case opAny:
		return draft.Map().Set("any", draft.List(parts...))
	case opNot:
		return draft.Map().Set("not", parts[0])
	}
	n := draft.Map().Set("of", draft.Text(c.fact))
	if c.test == "between" {
		return n.Set("at_least", unless(c.low == 0 && c.high != math.MaxInt, draft.Int(c.low))).
			Set("at_most", unless(c.high == math.MaxInt, draft.Int(c.high)))
	}
	return n.Set(c.test, draft.Texts(c.patterns...).Single()).Set("ignore_case", unless(!c.fold, draft.Bool(true)))
}
