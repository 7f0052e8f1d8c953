package config

import "time"

// CheckKind is how a check asks.
type CheckKind string

// The kinds of check.
const (
	CheckTCP     CheckKind = "tcp"
	CheckTLS     CheckKind = "tls"
	CheckHTTP    CheckKind = "http"
	CheckHTTPS   CheckKind = "https"
	CheckCommand CheckKind = "command"
)

// Check is a health check of a backend, or of a node's right to an address.
type Check struct {
	Kind CheckKind
	// Target is the host:port that an address's check dials. It is empty in a
	// balancer's check, which dials each backend.
	Target  string
	Port    uint16   // a backend's check port; 0: its traffic port
	Path    string   // http and https, with any query
	Host    string   // Host header and TLS server name; empty: the target's
	Command []string // command only

	CA        *File // nil: the certificate is not verified
	Cert, Key *File // client certificate
	Token     *File // bearer token

	Interval   time.Duration
	Timeout    time.Duration
	Rise, Fall int
}
