// Package lineage decides whether copies of the store have one history, and
// which history survives if not. It is pure.
//
// Raft trusts every disk to keep what it has written. After a rollback, one
// term and index can name two different writes, and raft notices nothing. So
// each leader begins an epoch, by writing a random word into the data. Two
// copies that disagree about an epoch have different histories, however long
// ago they parted and whatever has been compacted since.
package lineage

import "slices"

// keptEpochs is how many changes of leader a history remembers.
const keptEpochs = 32

// Epoch is the writes of one leader.
type Epoch struct {
	ID   string `json:"id"`
	From int64  `json:"from"` // the revision that began it
}

// History is how far one copy of one generation has come, and by which way.
type History struct {
	Token    string  `json:"token"`  // of the generation
	Epochs   []Epoch `json:"epochs"` // oldest first; a generation begins with the zero Epoch
	Revision int64   `json:"revision"`
}

// Empty is the history of a copy with no writes.
func Empty(token string) History { return History{Token: token, Epochs: []Epoch{{}}} }

// Known reports whether the history has been read.
func (h History) Known() bool { return len(h.Epochs) > 0 }

// With returns the epochs that a history has after one more.
func With(epochs []Epoch, next Epoch) []Epoch {
	return append(slices.Clone(epochs[max(0, len(epochs)+1-keptEpochs):]), next)
}

// Until returns the history as it was at a revision.
func (h History) Until(revision int64) History {
	h.Revision = min(h.Revision, revision)
	h.Epochs = slices.DeleteFunc(slices.Clone(h.Epochs), func(e Epoch) bool { return e.From > revision })
	return h
}

// Conflicts reports whether each of two copies is proven to have writes that the
// other will never get. A copy that merely lags conflicts with none.
func (h History) Conflicts(other History) bool {
	if !h.Known() || !other.Known() || h.Epochs[len(h.Epochs)-1] == other.Epochs[len(other.Epochs)-1] {
		return false
	}
	return h.skipped(other.Epochs) || other.skipped(h.Epochs)
}

// skipped reports whether the copy has passed the start of an epoch that it lacks.
func (h History) skipped(epochs []Epoch) bool {
	return slices.ContainsFunc(epochs, func(e Epoch) bool {
		return h.Epochs[0].From <= e.From && e.From <= h.Revision && !slices.Contains(h.Epochs, e)
	})
}

// Within reports whether the other copy has every write of this one.
func (h History) Within(other History) bool {
	return h.Token == other.Token && h.Revision <= other.Revision && !h.Conflicts(other)
}

// Digest is a hash of all keys as they were at a revision.
type Digest struct {
	Revision int64  `json:"revision"`
	Sum      string `json:"sum"`
}

// Conflicts reports whether two digests prove that the data differs.
func (d Digest) Conflicts(other Digest) bool {
	return d.Revision == other.Revision && d.Sum != other.Sum
}
