package revision

import (
	"maps"
	"slices"

	"drover/internal/config"
)

// Change is what a node has made of a revision without the store.
type Change struct {
	Base   config.Files
	Number int64 // of the revision that has Base
	Files  config.Files
}

// Rebase carries the change into a later revision. It fails with the names of the
// files that both have changed, each in its own way.
func (c Change) Rebase(theirs config.Files, ledger config.Ledger) (merged config.Files, conflicts []string) {
	merged = maps.Clone(c.Files)
	maps.DeleteFunc(merged, func(name string, _ []byte) bool { return theirs.Knows(name) })
	maps.Copy(merged, theirs)
	var renewed, superseded []string
	for _, name := range c.Files.Names(c.Base) {
		if !c.Files.Knows(name) || c.Files.Agrees(c.Base, name) || c.Files.Agrees(theirs, name) {
			continue
		}
		until, isFormer := ledger.Replaced(name, c.Files.Digest(name))
		switch {
		case !theirs.Knows(name) && c.Base.Knows(name): // they have dropped or renamed it
			conflicts = append(conflicts, name)
		case !theirs.Knows(name):
		case isFormer && until.Revision > c.Number: // another node has carried it, and it was changed again
		case theirs.Agrees(c.Base, name):
			merged.Take(c.Files, name)
		case renews(c.Files, theirs, name):
			renewed = append(renewed, pairOf(c.Files, name)...)
		case renews(theirs, c.Files, name):
			superseded = append(superseded, pairOf(theirs, name)...)
		default:
			conflicts = append(conflicts, name)
		}
	}
	for _, name := range renewed {
		merged.Take(c.Files, name)
	}
	for _, name := range superseded {
		merged.Take(theirs, name)
	}
	return merged, slices.DeleteFunc(conflicts, func(name string) bool {
		return slices.Contains(renewed, name) || slices.Contains(superseded, name)
	})
}
