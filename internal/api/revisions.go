package api

import (
	"net/http"
	"path"
	"time"

	"drover/internal/config"
)

// The routes of config revisions.
var (
	PostPlan     = Route[PlanRequest, Plan]{http.MethodPost, "/v1/plan"}
	PostApply    = Route[ApplyRequest, Applied]{http.MethodPost, "/v1/apply"}
	PostRollback = Route[RevisionRequest, Applied]{http.MethodPost, "/v1/rollback"}
	PostConfig   = Route[ConfigRequest, Config]{http.MethodPost, "/v1/config"}
	GetRevisions = Route[None, []Revision]{http.MethodGet, "/v1/revisions"}
	// PostLook tells a node that its own files may have been brought up to date.
	PostLook = Route[None, None]{http.MethodPost, "/v1/config/look"}
	// PostDismiss makes a node forget the oldest change that it has set aside.
	PostDismiss = Route[None, None]{http.MethodPost, "/v1/config/dismiss"}
)

// Offer says where a bundle's files lie and how old they are, which tells an
// untouched old copy from a revert.
type Offer struct {
	Host string `json:"host,omitempty"`
	// Copies are by the names in the bundle. The config file's is "".
	Copies map[string]config.Copy `json:"copies,omitempty"`
	SentAt time.Time              `json:"sent_at,omitzero"` // by the same clock as Copies
	Revert bool                   `json:"revert,omitempty"` // old copies are meant
	// Retry names the services that are rolled back, and are to follow the file again.
	Retry []string `json:"retry,omitempty"`
}

// CopyOf describes a file. One that has left its folder is as old as the folder.
func (o Offer) CopyOf(name string) (at config.Copy, ok bool) {
	if at, ok = o.Copies[name]; ok {
		return at, true
	}
	for folder, at := range o.Copies {
		if config.InFolder(name, folder) {
			at.Path = path.Join(at.Path, path.Base(name))
			return at, true
		}
	}
	return at, false
}

// PlanRequest asks what applying a config would change.
type PlanRequest struct {
	config.Bundle
	Offer
}

// Plan is the answer.
type Plan struct {
	Base         Revision `json:"base"` // what it was compared with
	Changed      bool     `json:"changed"`
	Diff         string   `json:"diff"`               // of the config file, unified
	Consequences []string `json:"consequences"`       // in words
	Refusals     []string `json:"refusals,omitempty"` // why apply would refuse it
}

// ApplyRequest asks for a config to be put into effect.
type ApplyRequest struct {
	Bundle config.Bundle `json:"bundle"`
	Offer
	Base  *int64 `json:"base,omitempty"`  // refuse unless this is the current revision
	Local bool   `json:"local,omitempty"` // on this node alone
	Force bool   `json:"force,omitempty"` // in spite of Plan.Refusals
}

// Applied is the outcome of an apply or a rollback.
type Applied struct {
	Revision Revision `json:"revision"`
	Changed  bool     `json:"changed"`
	Lagging  []Lag    `json:"lagging"`
	Notes    []string `json:"notes,omitempty"`   // in words
	Pending  bool     `json:"pending,omitempty"` // a local change becomes a revision once there is a quorum
}

// RevisionRequest names the revision to roll back to; 0 is the one before the current.
type RevisionRequest struct {
	Number int64 `json:"number"`
	Force  bool  `json:"force,omitempty"`
}

// ConfigRequest asks for a config.
type ConfigRequest struct {
	Number   int64 `json:"number"`             // of a revision; 0 for what the node runs
	Conflict bool  `json:"conflict,omitempty"` // the oldest change that the node has set aside
	Contents bool  `json:"contents,omitempty"` // with all of its files
}

// Config is a config file, and the files that go with it.
type Config struct {
	Revision Revision       `json:"revision"`
	Local    bool           `json:"local"` // the node runs this instead of that revision
	Text     string         `json:"text"`
	Files    []string       `json:"files"`
	Scale    map[string]int `json:"scale,omitempty"` // the counts that `drover scale` has set
	// RolledBack has, by service, the revision whose definition runs in place of the file's.
	RolledBack map[string]int64 `json:"rolled_back,omitempty"`
	Contents   config.Files     `json:"contents,omitempty"`
	OwnFile    string           `json:"own_file,omitempty"` // with Contents: the path of the node's config file
}
