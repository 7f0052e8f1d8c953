package config

import (
	"path"
	"slices"
)

// Web is what the web process serves. Each part is nil unless it is configured.
// Its listeners are not among Config.Listens, which carry traffic: an address
// never moves on their account.
type Web struct {
	Dashboard *Dashboard
	Metrics   *Metrics
	Webhook   *Webhook
}

// Listens returns the listeners of the dashboard and of the metrics.
func (w Web) Listens() (listens []Listen) {
	if w.Dashboard != nil {
		listens = append(listens, w.Dashboard.Listen...)
	}
	if w.Metrics != nil {
		listens = append(listens, w.Metrics.Listen...)
	}
	return listens
}

// Dashboard is the web page and the API behind it.
type Dashboard struct {
	Listen []Listen
	Users  []User // in file order
	// KeyPair is empty for a certificate that derives from the secret.
	KeyPair KeyPair
	Plain   bool // no TLS
}

// Role is what a user may do.
type Role string

// The roles.
const (
	ReadOnly Role = "read-only"
	Admin    Role = "admin"
)

// User is someone who may log in.
type User struct {
	Name     string
	Role     Role
	Password string
	Hashed   bool // Password is a bcrypt hash
}

// Metrics is a listener for Prometheus and for probes, with no login.
type Metrics struct {
	Listen []Listen
	Allow  Subnets // none: everyone
}

// Webhook is where each node posts its events.
type Webhook struct {
	URL    string
	Token  string   // empty: none is sent
	CA     *File    // nil: the system's authorities
	Events []string // globs on an event's kind; none: all
}

// Wants reports whether events of this kind are posted.
func (w *Webhook) Wants(kind string) bool {
	return len(w.Events) == 0 || slices.ContainsFunc(w.Events, func(glob string) bool {
		matched, _ := path.Match(glob, kind) // the loader has checked it
		return matched
	})
}
