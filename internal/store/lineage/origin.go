package lineage

import "slices"

// keptCopies is how many copies an origin remembers.
const keptCopies = 6

// Copy describes a snapshot, or the data of a member that has stopped.
type Copy struct {
	History
	Content string `json:"content"` // a hash of what operators and outside clients have written
}

// Origin is how a generation began. From it, a member of an earlier one can tell
// whether it has writes that were neither carried over nor knowingly given up.
type Origin struct {
	// Source is the same for all generations that descend from one command's data.
	Source string `json:"source"`
	// Copies are what this generation and those before it began with or replaced, newest first.
	Copies []Copy `json:"copies,omitempty"`
	// Outvoted are the seats whose data was found to differ.
	Outvoted []string `json:"outvoted,omitempty"`
	// Absorbed are the IDs of other stores whose nodes are to join this one.
	Absorbed []string `json:"absorbed,omitempty"`
}

// Next returns the origin of a generation that follows, and accounts for these copies.
func (o Origin) Next(source string, copies ...Copy) Origin {
	all := slices.Concat(copies, o.Copies)
	return Origin{Source: source, Copies: all[:min(len(all), keptCopies)], Outvoted: o.Outvoted[max(0, len(o.Outvoted)-keptCopies):]}
}

// Covers reports whether the generation accounts for every write in a seat's data.
func (o Origin) Covers(seat string, data Copy) bool {
	return !slices.Contains(o.Outvoted, seat) && slices.ContainsFunc(o.Copies, func(c Copy) bool {
		return data.Content == c.Content || data.Within(c.History)
	})
}
