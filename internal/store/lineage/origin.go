package lineage

import "slices"

// remembered is how many copies, and how many outvoted instances, an origin passes on.
const remembered = 4

// Copy describes a snapshot, or the data of a member that has stopped.
type Copy struct {
	History
	Content string `json:"content"` // a hash of what operators and outside clients have written
}

// Origin is how a generation began. From it, a member of an earlier one can tell
// whether it has writes that were neither carried over nor knowingly given up.
type Origin struct {
	// Start is the content that the generation began with, and Source that of the
	// restore or recovery that it descends from. A founding makes up a Source.
	Start  string `json:"start,omitempty"`
	Source string `json:"source"`
	// Copies are earlier generations as they were when they were replaced, newest first.
	Copies []Copy `json:"copies,omitempty"`
	// Outvoted are the instances whose data was found to differ.
	Outvoted []string `json:"outvoted,omitempty"`
	// Absorbed are the IDs of other stores whose nodes are to join this one.
	Absorbed []string `json:"absorbed,omitempty"`
}

// Known reports whether the origin says anything. A store that founded itself has none.
func (o Origin) Known() bool { return o.Start != "" || o.Source != "" }

// Replace returns the origin of a generation that an operator begins with this content.
// replaced is the present generation's data, if that was saved.
func (o Origin) Replace(content string, replaced ...Copy) Origin {
	copies := slices.Concat(replaced, o.Copies)
	return Origin{
		Start: content, Source: content,
		Copies: copies[:min(len(copies), remembered)], Outvoted: o.Outvoted[max(0, len(o.Outvoted)-remembered):],
	}
}

// Settle returns the origin of a generation that ends a dispute with the present one's data.
func (o Origin) Settle(data Copy, outvoted, absorbed []string) Origin {
	next := o.Replace(data.Content, data)
	next.Source, next.Outvoted, next.Absorbed = o.Source, slices.Concat(next.Outvoted, outvoted), absorbed
	return next
}

// Covers reports whether the generation accounts for every write in an instance's data.
func (o Origin) Covers(instance string, data Copy) bool {
	saved := func(c Copy) bool {
		return data.Within(c.History) || (data.Token == c.Token && data.Content == c.Content)
	}
	return !slices.Contains(o.Outvoted, instance) && (data.Content == o.Start || data.Content == o.Source || slices.ContainsFunc(o.Copies, saved))
}
