// Package revision holds the rules by which a node chooses between its own
// files and the cluster's revision. State is pure; Cache keeps it on disk.
package revision

import "drover/internal/api"

// Files identifies a node's files by two digests.
type Files struct {
	All  string `json:"all"`  // the config file and those that it names
	Main string `json:"main"` // the config file alone
}

// State is what a node remembers about where its config came from. Configs are
// named by their digests.
type State struct {
	Seen    Files        `json:"seen"`    // the node's files, when it last read them
	Cluster api.Revision `json:"cluster"` // the last revision it heard of
	// Local says that the node runs something else than that revision on purpose.
	Local bool `json:"local,omitempty"`
	// Pending says that this is to become a revision, unless the cluster has moved on.
	Pending bool `json:"pending,omitempty"`
}

// Changed reports whether the files are news. Only then may a start or a reload
// apply them, so an old file never undoes a revision, not even when a
// certificate beside it has been renewed.
func (s State) Changed(files, running Files) bool {
	return files.Main != s.Seen.Main || (files != s.Seen && files.Main == running.Main)
}

// Started is the state of a node that starts on changed files. It cannot wait to
// ask the cluster, so it runs them until it has.
func (s State) Started(files Files) State {
	s = s.RunsAlone(files.All)
	s.Seen, s.Pending = files, s.Local
	return s
}

// RunsAlone is the state of a node that takes a config without the cluster.
func (s State) RunsAlone(digest string) State {
	s.Local, s.Pending = digest != s.Cluster.Digest, false
	return s
}

// Action is what a node does on hearing of the current revision.
type Action int

// The actions.
const (
	Stay    Action = iota
	Follow         // run the revision
	Propose        // offer what the node runs as its successor
)

// Heard decides for a node that runs a config and hears that head is the current
// revision. The first revision is the config of the store's leader.
func (s State) Heard(head api.Revision, running string, leads bool) (State, Action) {
	switch {
	case head.Number == 0 && leads:
		return s, Propose
	case head.Number == 0:
		return s, Stay
	case !head.Is(s.Cluster):
		s.Cluster, s.Local, s.Pending = head, false, false
	}
	switch {
	case s.Pending:
		return s, Propose
	case s.Local || running == head.Digest:
		return s, Stay
	}
	return s, Follow
}

// Drifted reports whether the node's files differ from the cluster's revision.
func (s State) Drifted() bool { return s.Cluster.Number > 0 && s.Seen.All != s.Cluster.Digest }
