// Package dns is the cluster's name server: zones from the config, records that
// follow the nodes and services, and forwarding for all other names.
package dns

import (
	"context"
	"log/slog"
	"maps"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"drover/internal/config"
	"drover/internal/dns/forward"
	"drover/internal/dns/serve"
	"drover/internal/health"
	"drover/internal/notice"
)

// Options connect a Server to its surroundings.
type Options struct {
	Log       *slog.Logger
	SelfCheck health.SelfCheck
	// Event reports a change in Warnings. It must not block.
	Event notice.Recorder
	// Changed reports one that is no event. It may be nil.
	Changed func()
}

// Server is safe for concurrent use. Each query sees one state, from before a
// change or from after it.
type Server struct {
	opts      Options
	transport *serve.Server
	forwarder *forward.Forwarder
	subnets   localSubnets
	view      atomic.Pointer[view]
	counters  counters

	mu       sync.Mutex // held while the next view is made
	settings *settings
	nodes    []Node
	services []Service
}

// New returns a server with no zones and no sockets.
func New(opts Options) *Server {
	if opts.Changed == nil {
		opts.Changed = func() {}
	}
	s := &Server{opts: opts, settings: &settings{}}
	s.forwarder = forward.New(forward.Options{Event: opts.Event, Changed: opts.Changed, Now: time.Now})
	s.transport = serve.New(opts.Log, s.answerAndCount, opts.SelfCheck)
	s.publish()
	return s
}

// Apply makes the server run a config, on those of the sockets that are its own.
// They stay the caller's to close.
func (s *Server) Apply(cfg *config.Config, sockets map[config.Endpoint]*os.File) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.settings = newSettings(cfg)
	s.settings.routes = s.forwarder.Configure(s.settings.Forwards)
	s.publish()
	sockets = maps.Clone(sockets)
	maps.DeleteFunc(sockets, func(e config.Endpoint, _ *os.File) bool { return !cfg.DNS.Serves(e) })
	return s.transport.Listen(sockets)
}

// SetNodes replaces the nodes that live zones name.
func (s *Server) SetNodes(nodes []Node) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.nodes = nodes
	s.publish()
}

// SetServices replaces the services that live zones name.
func (s *Server) SetServices(services []Service) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.services = services
	s.publish()
}

func (s *Server) publish() {
	s.view.Store(newView(s.settings, s.nodes, s.services, s.view.Load(), time.Now()))
}

// Warnings lists what an operator should look at.
func (s *Server) Warnings() notice.Warnings { return s.forwarder.Warnings() }

// Clients counts the TCP connections, and the queries that wait for other servers.
func (s *Server) Clients() int { return s.transport.Clients() }

// Drain leaves the sockets to a successor, and returns once every query taken
// from them is answered, or ctx ends.
func (s *Server) Drain(ctx context.Context) { s.transport.Drain(ctx) }
