package api

import (
	"net"
	"net/http"
	"net/netip"
	"strings"
	"time"
)

// The routes about backends.
var (
	PostBackend = Route[BackendRequest, BackendResult]{http.MethodPost, "/v1/backend"}
	PostStats   = Route[StatsRequest, Stats]{http.MethodPost, "/v1/stats"}
)

// AdminState is what an operator has said of a backend.
type AdminState string

// The admin states, under HAProxy's names.
const (
	AdminReady AdminState = "ready"
	AdminDrain AdminState = "drain" // it gets only the clients that stick to it
	AdminMaint AdminState = "maint" // it gets none
)

// ConfiguredWeight is the weight of an Override that leaves that of the config.
const ConfiguredWeight = -1

// Override is an operator's word on the state, or else the weight, of backends.
type Override struct {
	Pool    string     `json:"pool"`    // a balancer, or BALANCER/ROUTE
	Backend string     `json:"backend"` // a name, or IP:PORT
	State   AdminState `json:"state,omitempty"`
	Weight  int        `json:"weight,omitempty"` // counts only if State is empty
	// Of the overrides that fit a backend, the highest version counts.
	Version int64 `json:"version"`
}

// BackendRequest changes backends in the whole cluster.
type BackendRequest struct {
	Balancer string     `json:"balancer,omitempty"` // with its routes; empty: all
	Exact    bool       `json:"exact,omitempty"`    // without its routes
	Backend  string     `json:"backend"`            // a name or an address, with or without the port
	State    AdminState `json:"state,omitempty"`
	Weight   *int       `json:"weight,omitempty"`
	Percent  bool       `json:"percent,omitempty"` // Weight is a share of the configured one
}

// BackendResult says what a BackendRequest changed.
type BackendResult struct {
	Changed []BackendRef `json:"changed"`
	// Behind is the nodes on which it is not in effect yet. They catch up.
	Behind []Lag `json:"behind,omitempty"`
}

// BackendRef names backends as an Override does.
type BackendRef struct {
	Pool    string `json:"pool"`
	Backend string `json:"backend"`
}

// StatsRequest asks for one node's statistics.
type StatsRequest struct {
	Node string `json:"node,omitempty"` // empty: the one that is asked
}

// Stats is one node's counters, since its worker started.
type Stats struct {
	Node    string      `json:"node"`
	Version string      `json:"version"`
	PID     int         `json:"pid"` // of the keeper
	Started time.Time   `json:"started"`
	Time    time.Time   `json:"time"`
	Pools   []PoolStats `json:"pools"`
}

// PoolStats is the counters of a balancer, or of a route with its own backends.
type PoolStats struct {
	Name     string         `json:"name"`
	Mode     string         `json:"mode"`
	Balance  string         `json:"balance"`
	Clients  *ClientStats   `json:"clients,omitempty"` // not for a route
	Queue    QueueStats     `json:"queue"`             // for a place at a backend
	Traffic  Traffic        `json:"traffic"`           // former backends included
	Backends []BackendStats `json:"backends"`
}

// ClientStats counts a balancer's client connections, or UDP sessions.
type ClientStats struct {
	Current int        `json:"current"`
	Peak    int        `json:"peak"`
	Limit   int        `json:"limit,omitempty"`
	Total   uint64     `json:"total"`
	Queue   QueueStats `json:"queue"`
	// Copies counts the connections of other nodes that this one could carry on.
	Copies int `json:"copies,omitempty"`
}

// QueueStats counts the clients that wait at a limit.
type QueueStats struct {
	Current int    `json:"current"`
	Peak    int    `json:"peak"`
	Limit   int    `json:"limit"`
	Refused uint64 `json:"refused"` // it was full, or their time ran out
}

// Traffic counts what went to backends.
type Traffic struct {
	Peak          int       `json:"peak"`
	Total         uint64    `json:"total"`
	BytesIn       uint64    `json:"bytes_in"` // from clients
	BytesOut      uint64    `json:"bytes_out"`
	ConnectErrors uint64    `json:"connect_errors"`
	AnswerErrors  uint64    `json:"answer_errors"`
	Responses     [5]uint64 `json:"responses"` // by HTTP status class, 1xx to 5xx
}

// BackendStats is the state and the counters of one backend.
type BackendStats struct {
	Name    string         `json:"name"`
	Address netip.AddrPort `json:"address"`
	Health  string         `json:"health"` // the check's verdict, or "unchecked"
	Reason  string         `json:"reason,omitempty"`
	Since   time.Time      `json:"since,omitzero"`
	Admin   AdminState     `json:"admin"`
	Removed bool           `json:"removed,omitempty"`
	Ejected bool           `json:"ejected,omitempty"` // by the passive check
	Backup  bool           `json:"backup,omitempty"`

	Weight           int `json:"weight"`
	ConfiguredWeight int `json:"configured_weight"`
	Throttle         int `json:"throttle,omitempty"` // percent of its weight, in slow start

	Connections int           `json:"connections"`
	Limit       int           `json:"limit,omitempty"`
	Traffic     Traffic       `json:"traffic"`
	ConnectTime time.Duration `json:"connect_time_ns"`

	Check    string        `json:"check"` // its kind
	Rise     int           `json:"rise"`
	Fall     int           `json:"fall"`
	Silent   bool          `json:"silent,omitempty"`
	Downs    uint64        `json:"downs"`
	Downtime time.Duration `json:"downtime_ns"`

	LastCheck *LastCheck `json:"last_check,omitempty"`
	BadStatus bool       `json:"bad_status,omitempty"` // it is not ready for its HTTP status
}

// LastCheck is the latest try of a backend's check. Its verdict follows only
// after several agree.
type LastCheck struct {
	Time   time.Time     `json:"time"`
	Took   time.Duration `json:"took_ns"`
	State  string        `json:"state"`
	Reason string        `json:"reason,omitempty"`
}

// Fits reports whether the reference names this backend of its pool.
func (r BackendRef) Fits(b BackendStats) bool {
	return r.Backend == b.Name || r.Backend == b.Address.String()
}

// Key returns the name or the address by which an operator's word, which may lack
// the port, means this backend. It is empty if the word does not.
func (b BackendStats) Key(word string) string {
	ip, _ := netip.ParseAddr(word)
	addr, _ := netip.ParseAddrPort(word)
	host, _, _ := net.SplitHostPort(b.Name)
	switch {
	case word == "":
	case b.Address.IsValid() && (ip == b.Address.Addr() || addr == b.Address):
		return b.Address.String()
	case word == b.Name, host != "" && (strings.EqualFold(word, host) || strings.EqualFold(word, b.Name)):
		return b.Name
	}
	return ""
}
