package bind

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"drover/internal/escape"
	"drover/internal/importer/draft"
	"drover/internal/importer/source"
)

// maxSubnets bounds a list with its negations and nested lists written out.
const maxSubnets = 1024

// clients is the set of addresses that a match list accepts.
type clients struct {
	subnets     []netip.Prefix
	self, local bool // BIND's localhost and localnets
}

func prefixes(texts ...string) (list []netip.Prefix) {
	for _, text := range texts {
		list = append(list, netip.MustParsePrefix(text))
	}
	return list
}

func everyone() clients { return clients{subnets: prefixes("0.0.0.0/0", "::/0")} }

func (c clients) all() bool {
	return !slices.ContainsFunc(everyone().subnets, func(p netip.Prefix) bool { return !slices.Contains(c.subnets, p) })
}

func (c clients) none() bool { return len(c.subnets) == 0 && !c.self && !c.local }

func (c *clients) add(subnets ...netip.Prefix) {
	for _, p := range subnets {
		if !slices.ContainsFunc(c.subnets, func(q netip.Prefix) bool { return holds(q, p) }) {
			c.subnets = append(c.subnets, p)
		}
	}
}

func holds(outer, inner netip.Prefix) bool {
	return outer.Bits() <= inner.Bits() && outer.Contains(inner.Addr())
}

// without cuts the denied subnets out of others. It gives up beyond maxSubnets.
func without(subnets, denied []netip.Prefix) (left []netip.Prefix, ok bool) {
	for _, d := range denied {
		var rest []netip.Prefix
		for _, p := range subnets {
			if !p.Overlaps(d) {
				rest = append(rest, p)
				continue
			}
			for bits := p.Bits() + 1; bits <= d.Bits(); bits++ { // the halves that d is not in
				sibling := d.Addr().AsSlice()
				sibling[(bits-1)/8] ^= 0x80 >> ((bits - 1) % 8)
				ip, _ := netip.AddrFromSlice(sibling)
				rest = append(rest, netip.PrefixFrom(ip, bits).Masked())
			}
		}
		if subnets = rest; len(subnets) > maxSubnets {
			return nil, false
		}
	}
	return subnets, true
}

// and returns those who are in both sets, and never more. lost says that some of
// them cannot be named, as only a node knows what its own subnets are.
func (c clients) and(other clients) (both clients, lost bool) {
	switch {
	case c.all():
		return other, false
	case other.all():
		return c, false
	}
	both.local = c.local && other.local
	both.self = (c.self || c.local) && (other.self || other.local) && !both.local
	mine, theirs := c.subnets, other.subnets
	loopback := prefixes("127.0.0.1/32", "::1/128")
	if !both.self && !both.local {
		if c.self || c.local {
			mine = slices.Concat(mine, loopback)
		} else if other.self || other.local {
			theirs = slices.Concat(theirs, loopback)
		}
	}
	for _, p := range mine {
		for _, q := range theirs {
			if holds(q, p) {
				both.add(p)
			} else if holds(p, q) {
				both.add(q)
			}
		}
	}
	beyond := func(set clients) bool {
		left, ok := without(set.subnets, both.subnets)
		return !ok || slices.ContainsFunc(left, func(p netip.Prefix) bool { return !p.Addr().IsLoopback() })
	}
	return both, !both.local && (c.local && beyond(other) || other.local && beyond(c))
}

func (c clients) node() *draft.Node {
	var words []string
	if c.local {
		words = append(words, "localnets")
	} else if c.self {
		words = append(words, "self")
	}
	for _, p := range c.subnets {
		if p.IsSingleIP() {
			words = append(words, p.Addr().String())
		} else {
			words = append(words, p.String())
		}
	}
	return draft.Texts(words...)
}

// match works out an address match list, in which the first match decides. It
// fails rather than let anyone in whom BIND keeps out.
func (r *reader) match(list []*statement, depth int) (allowed clients, err error) {
	var denied clients
	for _, s := range list {
		if s.keyword() == "none" && len(s.words) == 1 && !s.braces { // BIND reads it as !any
			if !s.negated {
				break
			}
			s = &statement{words: []string{"any"}}
		}
		set, err := r.element(s, depth)
		fits := true
		switch {
		case err != nil:
			return clients{}, err
		case s.negated:
			denied.add(set.subnets...)
			denied.local = denied.local || set.self || set.local
		case set.none():
		case denied.local || len(denied.subnets) > 0 && (set.self || set.local):
			return clients{}, errors.New("drover cannot combine localhost or localnets with a negation")
		default:
			allowed.self, allowed.local = allowed.self || set.self, allowed.local || set.local
			set.subnets, fits = without(set.subnets, denied.subnets)
			allowed.add(set.subnets...)
		}
		if !fits || len(allowed.subnets)+len(denied.subnets) > maxSubnets {
			return clients{}, fmt.Errorf("the list passes the limit of %d subnets, with its negations written out", maxSubnets)
		}
	}
	return allowed, nil
}

func (r *reader) element(s *statement, depth int) (clients, error) {
	name := s.keyword()
	r.work++
	switch {
	case depth > source.MaxNesting || r.work > source.MaxStatements:
		return clients{}, errors.New("its lists refer to each other too often, or in a circle")
	case name == "" && s.braces:
		return r.match(s.block, depth+1)
	case name == "include" && s.found:
		return clients{}, nil
	case name == "key" && len(s.words) == 2:
		if !s.negated {
			r.report.Expect(s.at, "key")
			r.report.Unsupported(s.at, "drover has no TSIG, so a key lets nobody in")
		}
		return clients{}, nil
	case len(s.words) != 1 || s.braces:
		return clients{}, fmt.Errorf("drover has nothing like %s", escape.Quote(strings.Join(s.words, " ")))
	case name == "any":
		return everyone(), nil
	case name == "localhost" || name == "localnets":
		return clients{self: name == "localhost", local: name == "localnets"}, nil
	}
	if p, ok := subnet(name); ok {
		return clients{subnets: []netip.Prefix{p}}, nil
	}
	acl := r.acls[name]
	if acl == nil {
		return clients{}, fmt.Errorf("there is no acl %s", escape.Quote(s.arg(0)))
	}
	if set, known := r.matched[acl]; known {
		return set, nil
	}
	r.report.Converted(acl.at)
	set, err := r.match(acl.block, depth+1)
	if err == nil {
		r.matched[acl] = set
	}
	return set, err
}

// subnet also reads BIND's short form, as in 10/8.
func subnet(text string) (netip.Prefix, bool) {
	address, length, hasLength := strings.Cut(text, "/")
	if !hasLength {
		ip, err := netip.ParseAddr(address)
		return netip.PrefixFrom(ip, ip.BitLen()), err == nil
	}
	if !strings.Contains(address, ":") {
		address += strings.Repeat(".0", max(0, 3-strings.Count(address, ".")))
	}
	p, err := netip.ParsePrefix(address + "/" + length)
	return p.Masked(), err == nil
}
