package revision

import (
	"maps"
	"slices"
	"time"

	"drover/internal/config"
)

// Own is a node's own files, or some of them, as they are now.
type Own struct {
	Files    config.Files
	Modified map[string]time.Time // has every name that was looked for
}

// Seen is a node's own files as it last read them, by name.
type Seen map[string]Sighting

// Sighting is one file of Seen.
type Sighting struct {
	Digest   config.Digest `json:"digest"`
	Modified time.Time     `json:"modified,omitzero"`
	// Unapplied marks an edit that came when the file was behind. Before is what it edited.
	Unapplied bool          `json:"unapplied,omitempty"`
	Before    config.Digest `json:"before,omitempty"`
}

// of also knows that a folder which was read had no such file.
func (s Seen) of(name string) (sighting Sighting, known bool) {
	if sighting, known = s[name]; known {
		return sighting, true
	}
	for folder := range s {
		if config.InFolder(name, folder) {
			return Sighting{Digest: config.Absent}, true
		}
	}
	return Sighting{}, false
}

// Look takes note of the files that are no edit: those that are the same as the
// cluster's, and those that the node meets for the first time.
func (s Seen) Look(own Own, current config.Files) Seen {
	next := Seen{}
	maps.Copy(next, s)
	for name, modified := range own.Modified {
		last, known := s.of(name)
		digest := own.Files.Digest(name)
		withdrawn := last.Unapplied && digest == last.Before
		_, has := own.Files[name]
		switch {
		case config.IsFolder(name):
			if has {
				next[name] = Sighting{}
			}
		case !known || withdrawn || own.Files.Agrees(current, name):
			next[name] = Sighting{Digest: digest, Modified: modified}
		}
	}
	maps.DeleteFunc(next, func(name string, _ Sighting) bool { return !current.Knows(name) })
	return next
}

// Overtaken takes note of the files that were given content which the cluster has since
// had and replaced, all after the last revision that the node heard of. They are no edit.
func (s Seen) Overtaken(own Own, ledger config.Ledger, heard int64) Seen {
	next := Seen{}
	maps.Copy(next, s)
	for name, modified := range own.Modified {
		digest := own.Files.Digest(name)
		until, isFormer := ledger.Replaced(name, digest)
		if own.Files.Knows(name) && isFormer && until.Revision > heard && !modified.After(until.Time) {
			next[name] = Sighting{Digest: digest, Modified: modified}
		}
	}
	return next
}

// Edits returns the current files with a node's edits, and what the node has seen once
// they are accepted. An edit counts only if the file was current before it, since it
// would otherwise undo the changes that the file lacks. A renewed certificate is no
// edit of the old one, so it counts anywhere.
func (s Seen) Edits(own Own, current config.Files, ledger config.Ledger) (config.Files, Seen) {
	next, seen := maps.Clone(current), s.Look(own, current)
	var renewed []string
	for name, modified := range own.Modified {
		if !own.Files.Knows(name) || config.IsFolder(name) {
			continue // a node need not have every file
		}
		last, _ := seen.of(name)
		now := Sighting{Digest: own.Files.Digest(name), Modified: modified}
		_, isFormer := ledger.Replaced(name, now.Digest)
		edited := now.Digest != last.Digest
		switch {
		case edited && last.Digest == current.Digest(name):
			next.Take(own.Files, name)
		case (edited || last.Unapplied) && !isFormer && renews(own.Files, current, name): // its key may have come later
			renewed = append(renewed, pairOf(own.Files, name)...)
		case !edited:
			now.Unapplied, now.Before = last.Unapplied, last.Before
		case isFormer && last.Digest == config.Absent: // an old copy where there was none is only behind
		case last.Unapplied:
			now.Unapplied, now.Before = true, last.Before
		default:
			now.Unapplied, now.Before = true, last.Digest
		}
		seen[name] = now
	}
	for _, name := range renewed {
		next.Take(own.Files, name)
	}
	return next, seen.Look(own, next)
}

// HasEdits reports whether any of the files has changed since it was read.
func (s Seen) HasEdits(own Own) bool {
	for name := range own.Modified {
		last, known := s.of(name)
		if known && own.Files.Knows(name) && !config.IsFolder(name) && last.Digest != own.Files.Digest(name) {
			return true
		}
	}
	return false
}

// Unapplied lists the files that were edited when they were behind.
func (s Seen) Unapplied() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(s)), func(name string) bool { return !s[name].Unapplied })
}
