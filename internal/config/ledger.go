package config

import (
	"maps"
	"slices"
	"time"
)

// maxFormer bounds how many replaced files a ledger remembers.
const maxFormer = 256

// Ledger is what a revision remembers of its files' past. It tells an old copy of
// a file from a new one.
type Ledger struct {
	Files  map[string]Entry `json:"files,omitempty"`  // by their names among Files
	Former []Former         `json:"former,omitempty"` // the oldest first
	// Horizon is when the last file was replaced that Former no longer has.
	Horizon time.Time `json:"horizon,omitzero"`
}

// Moment is when a revision was made.
type Moment struct {
	Revision int64     `json:"revision"`
	Time     time.Time `json:"time"`
}

// Entry says how a file came to be as it is.
type Entry struct {
	Since Moment     `json:"since"`
	From  Provenance `json:"from,omitzero"`
}

// Provenance is the copy that a file was taken from.
type Provenance struct {
	Host     string `json:"host"`
	Path     string `json:"path"`
	Reloaded bool   `json:"reloaded,omitempty"` // a node read it by itself
}

// Former is content that a file has had.
type Former struct {
	Name   string `json:"name"`
	Digest Digest `json:"digest"`
	Until  Moment `json:"until"`
}

// After is the ledger of the revision that turns one set of files into the next.
func (l Ledger) After(before, next Files, now Moment, from map[string]Provenance) Ledger {
	after := Ledger{Files: map[string]Entry{}, Former: slices.Clone(l.Former), Horizon: l.Horizon}
	maps.Copy(after.Files, l.Files)
	for _, name := range before.Names(next) {
		if before.Agrees(next, name) {
			continue
		}
		after.Files[name] = Entry{Since: now, From: from[name]}
		if before.Knows(name) {
			former := Former{Name: name, Digest: before.Digest(name), Until: now}
			after.Former = slices.DeleteFunc(after.Former, func(f Former) bool { return f.Name == name && f.Digest == former.Digest })
			after.Former = append(after.Former, former)
		}
	}
	if excess := len(after.Former) - maxFormer; excess > 0 {
		after.Horizon = after.Former[excess-1].Until.Time
		after.Former = after.Former[excess:]
	}
	maps.DeleteFunc(after.Files, func(name string, _ Entry) bool {
		_, has := next[name]
		return !has && !slices.ContainsFunc(after.Former, func(f Former) bool { return f.Name == name })
	})
	return after
}

// Replaced says when a file last stopped having some content.
func (l Ledger) Replaced(name string, content Digest) (until Moment, ok bool) {
	for _, f := range l.Former {
		if f.Name == name && f.Digest == content {
			return f.Until, true
		}
	}
	return Moment{}, false
}

// Provenances lists where each file came from.
func (l Ledger) Provenances() map[string]Provenance {
	sources := map[string]Provenance{}
	for name, entry := range l.Files {
		sources[name] = entry.From
	}
	return sources
}

// formerOf lists what one file has held before.
func (l Ledger) formerOf(name string) (digests []Digest) {
	for _, f := range l.Former {
		if f.Name == name {
			digests = append(digests, f.Digest)
		}
	}
	return digests
}
