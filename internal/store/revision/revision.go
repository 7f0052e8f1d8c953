// Package revision decides, file by file, what the cluster's next config is made of:
// which of a node's own files count, which of those that `drover apply` sends, and
// what remains of a change that was made without a quorum. It does no I/O and reads
// no clock.
package revision

// Position places a revision in a store's history.
type Position struct {
	Store      string `json:"store,omitempty"`      // its ID; empty if not known
	Generation int64  `json:"generation,omitempty"` // a restore may lower the number, but raises this
	Number     int64  `json:"number"`
}

// After reports whether p is the newer of two. Revisions of different stores have no order.
func (p Position) After(other Position) bool {
	switch {
	case p.Number == 0 || other.Number == 0 || p.Store == "" || other.Store == "":
		return p.Number > other.Number
	case p.Store != other.Store:
		return false
	case p.Generation != other.Generation:
		return p.Generation > other.Generation
	}
	return p.Number > other.Number
}
