// Package web is the process that serves the dashboard, the remote API, the
// metrics and the webhook, and the keeper's side of it.
//
// It is a confined child of the keeper, so no client can crash the election or take its
// CPU, and it holds keys that derive from the secret but never the secret. It reads
// Settings from its standard input and writes news to its standard output. The keeper
// gives it its listeners, and a socket on which it calls a part of the control API in
// HTTP/2. It always runs the same binary as its keeper, so none of that has a version.
package web

import (
	"net/http"
	"net/netip"
	"time"

	"drover/internal/api"
	"drover/internal/config"
	"drover/internal/notice"
	"drover/internal/web/access"
	"drover/internal/web/metrics"
	"drover/internal/web/webhook"
)

// ChildCommand is the hidden command that runs Child.
const ChildCommand = "web-process"

// newsEvery tells the keeper that the child is not frozen.
const newsEvery = 5 * time.Second

// Settings are all that the child needs.
type Settings struct {
	config.Web
	Cluster string
	// Hosts are the founders and the floating IPs, for a listener on every address.
	Hosts []string
	// KeySeed makes the key of the built-in certificate.
	KeySeed []byte
	// SessionKeys all verify a session, and the first signs.
	SessionKeys [][]byte
	Logouts     map[string]access.Logouts // by user
}

// NewSettings picks the child's part of a config. derive returns a key for a
// purpose from each accepted secret, the one in use first.
func NewSettings(cfg *config.Config, derive func(purpose string) [][]byte, logouts map[string]access.Logouts) Settings {
	s := Settings{Web: cfg.Web, Cluster: cfg.Cluster}
	if s.Dashboard == nil {
		return s
	}
	for _, a := range cfg.Addresses {
		for _, ip := range a.IPs {
			s.Hosts = append(s.Hosts, ip.String())
		}
	}
	s.Hosts = append(s.Hosts, cfg.Nodes.Seeds...)
	s.KeySeed, s.SessionKeys, s.Logouts = derive("dashboard certificate")[0], derive("dashboard sessions"), logouts
	return s
}

func (s Settings) wanted() bool { return s.Web != config.Web{} }

// order is a line of the child's input.
type order struct {
	Serial   uint64
	Settings Settings
}

// news is a line of its output: an event, or else its state.
type news struct {
	Event    *notice.Event `json:",omitempty"`
	Serial   uint64        // of the order that is in effect
	Warnings notice.Warnings
}

// The routes that the keeper has for this child alone.
var (
	getCondition  = api.Route[api.None, api.Condition]{Method: http.MethodGet, Path: "/web/condition"}
	getProcesses  = api.Route[api.None, []metrics.Process]{Method: http.MethodGet, Path: "/web/processes"}
	postLogout    = api.Route[access.Session, api.None]{Method: http.MethodPost, Path: "/web/logout"}
	postNextEvent = api.Route[uint64, webhook.Numbered]{Method: http.MethodPost, Path: "/web/next-event"}
)

func overHTTP2() *http.Protocols {
	protocols := new(http.Protocols)
	protocols.SetUnencryptedHTTP2(true)
	return protocols
}

// ipOf returns the IP of a connection's end.
func ipOf(hostPort string) netip.Addr {
	addr, _ := netip.ParseAddrPort(hostPort) // that of a TCP connection always parses
	return addr.Addr().Unmap().WithZone("")
}
