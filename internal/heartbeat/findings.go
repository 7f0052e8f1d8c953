package heartbeat

import (
	"encoding/binary"
	"slices"

	"drover/internal/election"
)

// A full heartbeat ends with what its claims say of faults and of their links, unless
// none says anything. Releases that do not know of this skip it. Claims that say the
// same share an entry, and those on one link mostly do:
//
//	1   findingsTag
//	v + entries: 1 flags, 1 level, 1 faults, 1 moves; missed, then found: 1 length, bytes
//	v + for each claim, the place of its entry from 0; left out if there is only one entry
const findingsTag = 1

// The flags. Unknown ones are ignored.
const (
	findingApart = 1 << iota
	findingTried
)

func appendFindings(b []byte, claims []election.Claim) []byte {
	var entries []election.Findings
	for i := range claims {
		if !slices.Contains(entries, claims[i].Findings) {
			entries = append(entries, claims[i].Findings)
		}
	}
	if len(entries) == 0 || len(entries) == 1 && entries[0] == (election.Findings{}) {
		return b
	}
	b = binary.AppendUvarint(append(b, findingsTag), uint64(len(entries)))
	for _, f := range entries {
		b = append(b, bit(f.Reach.Apart, findingApart)|bit(f.Tried, findingTried), byte(f.Reach.Level), byte(f.Faults), f.Moves)
		b = appendAddr(appendAddr(b, f.Reach.Missed), f.Reach.Found)
	}
	for i := 0; i < len(claims) && len(entries) > 1; i++ {
		b = binary.AppendUvarint(b, uint64(slices.Index(entries, claims[i].Findings)))
	}
	return b
}

// findings adds to claims that have been read.
func (r *reader) findings(claims []election.Claim) {
	if len(r.rest) == 0 || r.byte() != findingsTag {
		return
	}
	entries := make([]election.Findings, r.count(6))
	for i := range entries {
		f, flags := &entries[i], r.byte()
		f.Reach.Apart, f.Tried = flags&findingApart != 0, flags&findingTried != 0
		f.Reach.Level, f.Faults, f.Moves = election.Level(r.byte()), election.Faults(r.byte()), r.byte()
		f.Reach.Missed, f.Reach.Found = r.addr(), r.addr()
	}
	for i := range claims {
		var place uint64
		if len(entries) > 1 {
			place = r.uvarint()
		}
		if r.require(place < uint64(len(entries)), "a claim names an unlisted finding") {
			claims[i].Findings = entries[place]
		}
	}
}
