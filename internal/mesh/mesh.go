// Package mesh is who belongs to the cluster: identity, keys, discovery and gossip.
package mesh

import (
	"context"
	"errors"
	"log/slog"
	"net/netip"

	"drover/internal/api"
	"drover/internal/config"
)

// Member is one node of the cluster.
type Member struct {
	ID      ID
	Name    string
	Addr    netip.Addr
	Labels  config.Labels
	Version string
	Alive   bool
}

// Options configure a Mesh.
type Options struct {
	Log           *slog.Logger
	DataDir       string
	ID            ID
	Name, Version string
	Labels        config.Labels
	Keys          *Keys
	Config        *config.Config
	Changed       func()
	Packet        func(payload []byte)
	Event         func(kind, subject, message string)
}

// Mesh is this node's view of the cluster.
type Mesh struct{}

// New makes a mesh.
func New(Options) (*Mesh, error) { return nil, errors.ErrUnsupported }

// Run gossips until ctx ends.
func (m *Mesh) Run(context.Context) error { return errors.ErrUnsupported }

// Configure applies a new config.
func (m *Mesh) Configure(*config.Config) {}

// Self is this node.
func (m *Mesh) Self() Member { return Member{} }

// Members lists every node ever known.
func (m *Mesh) Members() []Member { return nil }

// Seeds lists where other nodes may be.
func (m *Mesh) Seeds() []netip.Addr { return nil }

// Send sends one datagram.
func (m *Mesh) Send(to netip.Addr, payload []byte) {}

// Observe records a node that the election heard.
func (m *Mesh) Observe(id ID, name string, addr netip.Addr) {}

// Forget drops a dead node.
func (m *Mesh) Forget(ID) {}

// Warnings lists what an operator should look at.
func (m *Mesh) Warnings() []api.Warning { return nil }
