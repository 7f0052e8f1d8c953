package pool

import (
	"math/bits"
	"slices"
)

// A canary is a replica that takes a fixed percentage of its service's clients, however
// many other replicas there are. That holds among backends that are as good as each
// other, so where either side has none, the other takes all.

// Diverts reports whether the nth client goes to a canary. The multiples of the golden
// ratio spread evenly over any stretch, and fall in step with no round of backends.
func Diverts(nth uint64, percent int) bool {
	lot, _ := bits.Mul64(nth*0x9e3779b97f4a7c15, 100)
	return int(lot) < percent
}

// Role is what a backend has to do with canaries.
type Role struct {
	Service string // of which it is a replica, if it is one
	Canary  int    // the percentage that the service's canaries take together, if it is one
}

// Tests reports whether r is a canary that takes clients from other.
func (r Role) Tests(other Role) bool {
	return r.Canary > 0 && other.Canary == 0 && r.Service == other.Service
}

// SourceWeight is a weight that gives a canary its percentage of the sources. The others
// keep theirs, so no client moves but to a canary.
func SourceWeight[T any](own T, all []T, describe func(T) (role Role, weight int)) float64 {
	role, weight := describe(own)
	if role.Canary == 0 {
		return float64(weight)
	}
	canaries, rest := 0, 0
	for _, backend := range all {
		other, weight := describe(backend)
		if other == role {
			canaries += weight
		} else if role.Tests(other) {
			rest += weight
		}
	}
	if rest == 0 {
		return float64(weight)
	}
	return float64(rest*role.Canary) / float64(100-role.Canary) * float64(weight) / float64(canaries)
}

func (b *Backend) roleAndWeight() (Role, int) { return b.member.Role, b.weight() }

// chooseWithCanaries chooses as if there were none, and then diverts their share.
func (p *Pool) chooseWithCanaries(candidates []*Backend) *Backend {
	rest := p.scratch[:0]
	for _, b := range candidates {
		tested := func(other *Backend) bool { return b.member.Tests(other.member.Role) }
		if b.member.Canary == 0 || !slices.ContainsFunc(candidates, tested) {
			rest = append(rest, b)
		}
	}
	p.scratch = rest
	chosen := p.byLoad(rest)
	canaries := slices.DeleteFunc(candidates, func(b *Backend) bool { return !b.member.Tests(chosen.member.Role) })
	if len(canaries) == 0 {
		return chosen
	}
	p.lots++
	if Diverts(p.lots, canaries[0].member.Canary) {
		return p.byLoad(canaries)
	}
	return chosen
}
