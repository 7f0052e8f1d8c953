package bind

import (
	"net/netip"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"drover/internal/importer/report"
	"drover/internal/lab/property"
)

// firstMatch is BIND's rule, put to one address.
func firstMatch(list []*statement, ip netip.Addr) bool {
	for _, s := range list {
		if s.arg(0) == "none" {
			return s.negated
		}
		if s.braces && firstMatch(s.block, ip) || !s.braces && netip.MustParsePrefix(s.arg(0)).Contains(ip) {
			return !s.negated
		}
	}
	return false
}

func drawList(t *rapid.T, depth int) (list []*statement) {
	for range rapid.IntRange(0, 4).Draw(t, "length") {
		s := &statement{negated: rapid.Bool().Draw(t, "negated"), braces: depth > 0 && rapid.IntRange(0, 3).Draw(t, "nested") == 0}
		switch {
		case s.braces:
			s.block = drawList(t, depth-1)
		case rapid.IntRange(0, 7).Draw(t, "kind") == 7:
			s.words = []string{"none"}
		default:
			ip := netip.AddrFrom4([4]byte{192, 0, 2, rapid.Byte().Draw(t, "ip")})
			s.words = []string{netip.PrefixFrom(ip, rapid.IntRange(23, 32).Draw(t, "bits")).Masked().String()}
		}
		list = append(list, s)
	}
	return list
}

func TestListsAllowExactlyWhomBINDAllows(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		r := &reader{report: &report.Report{}}
		first, second := drawList(t, 2), drawList(t, 2)
		a, errA := r.match(first, 0)
		b, errB := r.match(second, 0)
		both, lost := a.and(b)
		if errA != nil || errB != nil || lost {
			t.Fatal(errA, errB, lost)
		}
		for last := range 256 {
			ip := netip.AddrFrom4([4]byte{192, 0, 2, byte(last)})
			has := func(c clients) bool {
				return slices.ContainsFunc(c.subnets, func(p netip.Prefix) bool { return p.Contains(ip) })
			}
			if has(a) != firstMatch(first, ip) || has(both) != (firstMatch(first, ip) && firstMatch(second, ip)) {
				t.Fatalf("%s is judged wrongly by %v, or by %v", ip, a, both)
			}
		}
	})
}
