// Package wire is what the keeper and the store process say to each other. The orders
// of package child are Worlds, its news are Messages, and its calls are JSON over HTTP/2.
// Both are the same binary, so none of that has a version.
package wire

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/netip"

	"drover/internal/api"
	"drover/internal/config"
	"drover/internal/notice"
	"drover/internal/store/seal"
)

// The calls. The store process also serves api.Snapshots, and the routes that a keeper
// only passes on: api.PostFound, api.PostRecover and api.PostCredentials.
var (
	Propose    = route[Proposal, Proposed]("/propose")
	Revisions  = route[api.None, []api.Revision]("/revisions")
	Read       = route[int64, Revision]("/read") // a number, 0 for the current one
	Put        = route[Record, Goal]("/put")
	Fetch      = route[string, Fetched]("/fetch") // a record's key
	Await      = route[Goal, []api.Lag]("/await")
	Forget     = route[string, Goal]("/forget") // a node's ID
	Goroutines = route[api.None, int]("/goroutines")
)

func route[Request, Answer any](path string) api.Route[Request, Answer] {
	return api.Route[Request, Answer]{Method: http.MethodPost, Path: path}
}

// Node is a node of the cluster, up or not.
type Node struct {
	ID, Name string
	Addr     netip.Addr
	Labels   config.Labels
	Up       bool
}

// Inputs is all that the store needs to know.
type Inputs struct {
	Dir      string // the store's own folder; read once
	Ports    config.Ports
	Self     Node
	Nodes    []Node // Self too
	Founders config.Nodes
	Settings config.Store
	Keys     []seal.Key // one for each installed secret, the one in use first
	Running  Running
	Drained  bool
	// Disputed says that another live machine has this node's ID.
	Disputed bool
	// GatewayAddr narrows the gateway to one address.
	GatewayAddr netip.Addr
	// GatewayFronts are the IPs at which balancers lead to the gateways.
	GatewayFronts []netip.Addr

	// The supervisor fills these in.
	Crashes   int // in a row
	LastCrash string
	Debug     bool
}

// Running is what a node has put into effect.
type Running struct {
	Revision int64  `json:"revision"`
	Error    string `json:"error,omitempty"` // why it cannot run that revision
	Index    int64  `json:"index"`           // of the last Records
}

// Message has one of its fields set.
type Message struct {
	Report  *Report       `json:",omitempty"`
	Head    *api.Revision `json:",omitempty"` // number 0: there is no revision yet
	Records *Records      `json:",omitempty"`
	Event   *notice.Event `json:",omitempty"`
}

// Report is the whole store as this node sees it.
type Report struct {
	Store    api.Store
	Roles    map[string]api.StoreRole // by node ID
	Voters   []Voter
	Leads    bool     // this node is the leader
	InTouch  []string // the IDs of the nodes whose store process answers
	Warnings notice.Warnings
	Space    api.StoreSpace
}

// Voter is a node with a vote.
type Voter struct {
	ID, Name string
	Up       bool
}

// Revision is a revision with its content, which the store does not interpret.
type Revision struct {
	api.Revision
	Content []byte `json:"content"`
}

// Proposal asks for a new revision.
type Proposal struct {
	Digest, Note string
	Content      []byte
	// Base, if set, must still be the current revision.
	Base *api.Revision
}

// Proposed is the current revision after a proposal.
type Proposed struct {
	Revision api.Revision
	Changed  bool
}

// Record is one cluster-wide fact. Without a value, it is deleted.
type Record struct {
	Key   string
	Value json.RawMessage `json:",omitempty"`
	// Version, if set, must still be the record's; else Put fails with ErrStale.
	Version *int64 `json:",omitempty"`
	// With are up to 4,000 more that are written in the same step, whatever their versions.
	With []Record `json:",omitempty"`
}

// Fetched is a record as a quorum has it, and the store at that instant.
type Fetched struct {
	Value   json.RawMessage            `json:",omitempty"`
	Below   map[string]json.RawMessage `json:",omitempty"` // the records KEY/CHILD, by CHILD
	Version int64                      // 0: there is no such record
	Index   int64
	Era     string
	Head    api.Revision
}

// Era names one generation of one store.
func Era(id string, generation int64) string { return fmt.Sprint(id, "/", generation) }

// Records is all of them.
type Records struct {
	Index  int64                      `json:"index"` // rises with every change
	Values map[string]json.RawMessage `json:"values"`
}

// ForgottenPrefix and a node's ID are the key of the record that it was forgotten.
const ForgottenPrefix = "forgotten/"

// Goal is what every node is to have put into effect.
type Goal struct{ Revision, Index int64 }

// The errors that callers tell apart, with errors.Is.
var (
	ErrNoQuorum = &api.Refusal{Code: "no-quorum", Message: "the store has no quorum"}
	ErrStale    = &api.Refusal{Code: "stale", Message: "the cluster has made another revision meanwhile"}
	// ErrUndecided is the one failure of a proposal that may have made a revision.
	ErrUndecided = &api.Refusal{Code: "undecided", Message: "the revision may or may not have been made"}
)
