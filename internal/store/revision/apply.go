package revision

import (
	"maps"
	"slices"
	"time"

	"drover/internal/config"
)

// Offer is the files that `drover apply` sends.
type Offer struct {
	Files  config.Files
	Copies map[string]Copy // by name; a program may send none
}

// Copy is what is known of the place where an offered file lies.
type Copy struct {
	Source  config.Provenance
	Written time.Time // by this node's clock
	// Seen is set if it is this node's own file: what the node last saw there.
	Seen *Sighting
	// Untouched says that it has not been written since then.
	Untouched bool
}

// Copy describes an offered file which is one of the node's own.
func (s Seen) Copy(name string, at Copy, modified time.Time) Copy {
	if sighting, known := s.of(name); known {
		at.Seen, at.Untouched = &sighting, sighting.Modified.Equal(modified)
	}
	return at
}

// Outcome is what becomes of an Offer.
type Outcome struct {
	Files config.Files
	Kept  []string // were offered as untouched old copies, so the current ones stay
	// Doubtful are old copies of which it cannot be told whether they are meant.
	// Nothing may be applied if there are any.
	Doubtful []string
}

// verdict is on one offered file that differs from the current one.
type verdict int

const (
	fresh    verdict = iota // the cluster has never had it
	reverted                // put back where its successor lay
	copied                  // old content, written since it was replaced, in another place
	stale                   // an untouched old copy
)

// Apply decides which of the offered files replace the current ones.
func Apply(offer Offer, current config.Files, ledger config.Ledger) Outcome {
	verdicts := map[verdict][]string{}
	for _, name := range offer.Files.Names(current) {
		if offer.Files.Knows(name) && !offer.Files.Agrees(current, name) {
			v := offer.judge(name, current, ledger)
			verdicts[v] = append(verdicts[v], name)
		}
	}
	isMain := func(name string) bool { return name == config.MainFile }
	out := Outcome{Files: maps.Clone(offer.Files), Kept: verdicts[stale]}
	// To name an old config file is to ask for it, unless it only carries newer files along.
	if slices.ContainsFunc(out.Kept, isMain) && !offer.hasNewerThanMain(verdicts, ledger) {
		out.Kept = slices.DeleteFunc(out.Kept, isMain)
	}
	// A new checkout that differs in nothing else is a revert. But it may never have
	// had a file that came from a node's own folder.
	for _, name := range verdicts[copied] {
		if !isMain(name) && (len(verdicts[fresh]) > 0 || ledger.Files[name].From.Reloaded) {
			out.Doubtful = append(out.Doubtful, name)
		}
	}
	for _, name := range out.Kept {
		out.Files.Take(current, name)
	}
	if len(out.Kept) > 0 { // a file that stays may name others
		for name, content := range current {
			if !out.Files.Knows(name) {
				out.Files[name] = content
			}
		}
	}
	return out
}

func (o Offer) judge(name string, current config.Files, ledger config.Ledger) verdict {
	if !current.Knows(name) {
		return fresh
	}
	digest, entry := o.Files.Digest(name), ledger.Files[name]
	until, isFormer := ledger.Replaced(name, digest)
	at, described := o.Copies[name]
	writtenBefore := func(moment time.Time) bool { return described && !at.Written.After(moment) }
	predates := writtenBefore(entry.Since.Time)
	editedHere := at.Seen != nil && (at.Seen.Digest != digest || at.Seen.Unapplied)
	samePath := described && at.Source.Path == entry.From.Path
	lackedIt := at.Seen != nil && at.Seen.Digest == config.Absent && !at.Seen.Unapplied && current.Digest(name) != config.Absent
	switch {
	case lackedIt && (isFormer || digest == config.Absent): // what was never there was not removed or put back
		return stale
	case !editedHere && at.Untouched && (isFormer || predates):
		return stale
	case editedHere || samePath && at.Source.Host == entry.From.Host:
		if isFormer {
			return reverted
		}
		return fresh
	case isFormer && writtenBefore(until.Time), predates && writtenBefore(ledger.Horizon):
		return stale
	case !isFormer:
		return fresh
	case samePath && at.Seen == nil && !entry.From.Reloaded: // as when each run of a pipeline has a new machine
		return reverted
	}
	return copied
}

// hasNewerThanMain reports whether the offer has a file that its old config file never ran with.
func (o Offer) hasNewerThanMain(verdicts map[verdict][]string, ledger config.Ledger) bool {
	if len(verdicts[reverted]) > 0 {
		return true
	}
	until, _ := ledger.Replaced(config.MainFile, o.Files.Digest(config.MainFile))
	for _, name := range o.Files.Names(nil) {
		entry, isCurrent := ledger.Files[name]
		switch {
		case name == config.MainFile || slices.Contains(verdicts[stale], name) || slices.Contains(verdicts[copied], name):
		case slices.Contains(verdicts[fresh], name):
			if _, isFormer := ledger.Replaced(name, o.Files.Digest(name)); !isFormer && isCurrent {
				return true
			}
		case isCurrent && entry.Since.Revision > until.Revision:
			return true
		}
	}
	return false
}
