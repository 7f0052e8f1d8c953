package api

import (
	"net/http"
	"time"

	"drover/internal/config"
)

// GetDashboard says where the dashboard is, and how to know it.
var GetDashboard = Route[None, Dashboard]{http.MethodGet, "/v1/dashboard"}

// The routes that only the dashboard's listeners have.
var (
	PostLogin   = Route[LoginRequest, Session]{http.MethodPost, "/v1/login"}
	PostLogout  = Route[None, None]{http.MethodPost, "/v1/logout"}
	GetSession  = Route[None, Session]{http.MethodGet, "/v1/session"}
	GetOverview = Route[None, Overview]{http.MethodGet, "/v1/overview"}
)

// Dashboard is where the dashboard and the remote API are.
type Dashboard struct {
	URLs        []string `json:"urls"`
	Fingerprint string   `json:"fingerprint,omitempty"` // of the certificate's key
	Certificate string   `json:"certificate,omitempty"` // in PEM
}

// LoginRequest trades a password for a session.
type LoginRequest struct {
	User     string `json:"user"`
	Password string `json:"password"`
	// Cookie asks for a browser's session, instead of a token.
	Cookie bool `json:"cookie,omitempty"`
}

// Session is who is logged in. Token or CSRF is told once, at the login.
type Session struct {
	User    string      `json:"user"`
	Role    config.Role `json:"role"`
	Expires time.Time   `json:"expires,omitzero"`
	Token   string      `json:"token,omitempty"`
	CSRF    string      `json:"csrf,omitempty"`
}

// Overview is all that the dashboard shows.
type Overview struct {
	Time   time.Time `json:"time"`
	Status Status    `json:"status"`
	// Pools has the counters of each of Status.Balancers, from the same node.
	Pools  []PoolStats `json:"pools"`
	Graphs []Graph     `json:"graphs"`
	// GraphStep is the time between two points of a graph.
	GraphStep time.Duration `json:"graph_step_ns"`
	Events    []Event       `json:"events"` // the latest, oldest first
}

// Graph is the recent traffic of a backend, or of a whole pool. Its last point is now.
type Graph struct {
	Pool    string    `json:"pool"`
	Backend string    `json:"backend,omitempty"` // IP:PORT
	Rate    []float32 `json:"rate"`              // connections, or requests, a second
	Bytes   []float32 `json:"bytes"`             // a second, both ways
}
