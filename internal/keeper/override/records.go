// Package override turns an operator's words on backends, drains and weights, into
// changes of the cluster's records. It does no I/O.
package override

import (
	"maps"
	"slices"
	"strings"

	"drover/internal/api"
)

// Key names an override's record. A backend has one for its state and one for its
// weight, so that setting either leaves the other alone.
func Key(o api.Override) string {
	if o.State == "" {
		return o.Pool + " " + o.Backend + " weight"
	}
	return o.Pool + " " + o.Backend + " state"
}

// Undoes reports whether an override says no more than the config does.
func Undoes(o api.Override) bool {
	return o.State == api.AdminReady || o.State == "" && o.Weight == api.ConfiguredWeight
}

// Sorted lists records in the order of their keys.
func Sorted(records map[string]api.Override) []api.Override {
	return slices.SortedFunc(maps.Values(records), func(a, b api.Override) int { return strings.Compare(Key(a), Key(b)) })
}

// Edits returns the records to set, and then those to delete, for planned overrides
// to outrank the existing ones. No step on the way puts a drained backend back.
//
// An override that undoes is kept while its pool has any that does not: it may
// exempt one address of a name that is drained.
func Edits(existing, planned []api.Override) (set []api.Override, remove []string) {
	next, inForce := map[string]api.Override{}, map[string]bool{}
	var version int64
	for _, o := range existing {
		next[Key(o)], version = o, max(version, o.Version)
	}
	version++
	for _, o := range planned {
		o.Version = version
		next[Key(o)] = o
	}
	for _, o := range next {
		inForce[o.Pool] = inForce[o.Pool] || !Undoes(o)
	}
	var undoing []api.Override
	for _, o := range Sorted(next) {
		switch {
		case !inForce[o.Pool]:
			remove = append(remove, Key(o))
		case o.Version == version && Undoes(o):
			undoing = append(undoing, o)
		case o.Version == version:
			set = append(set, o)
		}
	}
	return append(set, undoing...), remove
}
