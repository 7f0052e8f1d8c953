package config

import (
	"context"
	"slices"
	"time"
)

// CheckKind is how a check asks.
type CheckKind string

// The kinds of check.
const (
	CheckTCP     CheckKind = "tcp"
	CheckTLS     CheckKind = "tls"
	CheckHTTP    CheckKind = "http"
	CheckHTTPS   CheckKind = "https"
	CheckCommand CheckKind = "command"
	CheckUDP     CheckKind = "udp"
	CheckDNS     CheckKind = "dns"
	CheckNone    CheckKind = "none" // always passes
	CheckMySQL   CheckKind = "mysql"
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
	// Run runs Command where a replica runs, with more variables. Nil runs it on
	// the node, as drover's own user.
	Run func(ctx context.Context, env []string) (output string, err error) `json:"-"`
	// Delegate is set by a worker that may neither run Command nor read the files.
	Delegate Delegate `json:"-"`

	Method   string        // http and https; empty: GET
	Status   []StatusRange // those that pass; empty: 2xx and 3xx
	Body     string        // text that the body must hold
	BodyMD5  string        // of the whole body, in lower-case hexadecimal
	Steps    []Step        // tcp, tls and udp
	Question string        // dns: a name that must be found; empty: any answer passes
	User     string        // mysql
	// OtherRole is a second path, for http and https. A backend that says no to Path
	// and passes this one gets no client, and is not at fault.
	OtherRole string `json:",omitempty"`

	SendProxy ProxyVersion // of the header that begins each connection; empty: none

	CA        *File // nil: the server is not verified, and gets no credential; see Guarded
	Cert, Key *File // client certificate
	Token     *File // bearer token
	// NodeCert marks Cert and Key as files that another program keeps on each node. They have no
	// Data, and may be missing or out of date there, which says nothing of the backend.
	NodeCert bool `json:",omitempty"`

	Interval   time.Duration
	Timeout    time.Duration
	Rise, Fall int
}

// StatusRange is the HTTP statuses from Low to High.
type StatusRange struct{ Low, High int }

// Step sends bytes, and then waits for an answer that holds others. Either may be
// empty.
type Step struct{ Send, Expect string }

// Expects reports whether some step waits for an answer.
func (c Check) Expects() bool {
	return slices.ContainsFunc(c.Steps, func(s Step) bool { return s.Expect != "" })
}
