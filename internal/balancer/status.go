package balancer

import "drover/internal/api"

// Status is one balancer as this node sees it.
type Status struct {
	Name        string `json:"name"`
	Connections int    `json:"connections"`
	// Checked is set once every backend has had a first result, and every name
	// has resolved or failed to.
	Checked bool `json:"checked"`
	// Reachable is set if a check could connect to some backend, ready or not.
	Reachable bool          `json:"reachable"`
	Backends  []api.Backend `json:"backends"`
	Warnings  []api.Warning `json:"warnings,omitempty"`
}
