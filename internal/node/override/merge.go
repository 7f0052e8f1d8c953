package override

import (
	"cmp"
	"slices"

	"drover/internal/api"
)

// maxEntries is how many overrides are kept before those that only undo an earlier
// one are forgotten.
const maxEntries = 4096

// compareSubjects is 0 for two overrides of which only the later counts.
func compareSubjects(a, b api.Override) int {
	return cmp.Or(cmp.Compare(a.Pool, b.Pool), cmp.Compare(a.Backend, b.Backend), cmp.Compare(min(len(a.State), 1), min(len(b.State), 1)))
}

// merge keeps the latest word on each subject. Whatever the order in which nodes
// hear of overrides, they end with the same list.
func merge(a, b []api.Override) []api.Override {
	all := slices.Concat(a, b)
	slices.SortFunc(all, func(a, b api.Override) int {
		// Of two words in the same millisecond, the more cautious wins.
		return cmp.Or(compareSubjects(a, b), cmp.Compare(b.Version, a.Version), cmp.Compare(a.State, b.State), cmp.Compare(a.Weight, b.Weight))
	})
	all = slices.CompactFunc(all, func(a, b api.Override) bool { return compareSubjects(a, b) == 0 })
	var undone []int64
	for _, o := range all {
		if Undoes(o) {
			undone = append(undone, o.Version)
		}
	}
	if excess := min(len(all)-maxEntries, len(undone)); excess > 0 {
		slices.Sort(undone)
		all = slices.DeleteFunc(all, func(o api.Override) bool { return Undoes(o) && o.Version <= undone[excess-1] })
	}
	return all
}

// Undoes reports whether an override says no more than the config does.
func Undoes(o api.Override) bool {
	return o.State == api.AdminReady || o.State == "" && o.Weight == api.ConfiguredWeight
}
