package api

import (
	"errors"
	"slices"
	"time"
)

// The roles of a node that runs the store.
const (
	StoreVoter   StoreRole = "voter"
	StoreLearner StoreRole = "learner" // has a copy of the data, and no vote
)

// StoreDetail is the rest of what is known about the store.
type StoreDetail struct {
	Summary    string `json:"summary"` // in words
	ID         string `json:"id,omitempty"`
	Generation int64  `json:"generation,omitempty"` // raised by every restore and recovery
	Leader     string `json:"leader,omitempty"`
	Voters     int    `json:"voters"`
}

// Revision is one version of the cluster's config.
type Revision struct {
	Number int64     `json:"number"`
	Digest string    `json:"digest"`
	Time   time.Time `json:"time,omitzero"`
	Node   string    `json:"node,omitempty"` // where it was made
	Note   string    `json:"note,omitempty"` // by what
}

// Is reports whether both are the same revision. After a restore, the number
// alone does not tell.
func (r Revision) Is(other Revision) bool {
	return r.Number == other.Number && r.Digest == other.Digest
}

// Lag is a node on which a change is not in effect.
type Lag struct {
	Node   string `json:"node"`
	Reason string `json:"reason"`
	Down   bool   `json:"down,omitempty"` // it will catch up when it returns
}

// Upheaval is what a destructive command of the store does, or would do.
type Upheaval struct {
	Effects []string `json:"effects"`        // in words
	Kept    string   `json:"kept,omitempty"` // a snapshot of what was replaced
}

// StoreAuthority begins the name of the authority of outside clients.
const StoreAuthority = "drover store clients "

// CredentialsRequest asks for an outside client's credentials.
type CredentialsRequest struct {
	Name   string        `json:"name"`
	Valid  time.Duration `json:"valid"`
	Revoke bool          `json:"revoke,omitempty"` // all earlier ones
	// Prefixes confine the client to the keys that begin with one of them.
	Prefixes []string `json:"prefixes,omitempty"`
}

// Credentials let an outside client use the store's gateway. They are in PEM.
type Credentials struct {
	CA        []byte   `json:"ca"`
	Cert      []byte   `json:"cert"`
	Key       []byte   `json:"key"`
	Endpoints []string `json:"endpoints"`
	Prefixes  []string `json:"prefixes,omitempty"`
}

// Meet fails if the credentials are for more keys than was asked, as those of an earlier release are.
func (c Credentials) Meet(request CredentialsRequest) error {
	if !slices.Equal(c.Prefixes, request.Prefixes) {
		return errors.New("the drover that runs on this node cannot confine a client to a prefix; run `drover upgrade` first")
	}
	return nil
}
