package api

import (
	"net/http"
	"time"
)

// PostLogs reads the output of a service's replicas on all nodes.
var PostLogs = Route[LogRequest, Logs]{Method: http.MethodPost, Path: "/v1/logs"}

// LogRequest asks for the next lines of a service.
type LogRequest struct {
	Service string `json:"service"`
	Index   *int   `json:"index,omitempty"` // nil: every replica
	// Tail is how many lines of each replica to begin with; nil: all.
	Tail *int `json:"tail,omitempty"`
	// Since leaves out earlier lines.
	Since time.Time `json:"since,omitzero"`
	// Cursors are those of the earlier answers, a later one replacing its namesake.
	Cursors map[string]int64 `json:"cursors,omitempty"`
}

// Logs is some lines, oldest first.
type Logs struct {
	Lines   []LogLine        `json:"lines"`
	Cursors map[string]int64 `json:"cursors"`
	More    bool             `json:"more"` // further lines are there already
	// Missing says, by name, why a node's lines are not included.
	Missing map[string]string `json:"missing,omitempty"`
}

// LogLine is one line of a replica's output.
type LogLine struct {
	Time    time.Time `json:"time"`
	Node    string    `json:"node"`
	Service string    `json:"service"`
	Index   int       `json:"index"`
	Stream  string    `json:"stream"` // out, err, or drover for what drover did
	Text    string    `json:"text"`
}
