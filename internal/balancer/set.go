// Package balancer spreads connections over healthy backends.
package balancer

import (
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"os"

	"drover/internal/config"
)

// Options are the surroundings of a Set.
type Options struct {
	Log            *slog.Logger
	SelfCheckPort  uint16
	SelfCheckToken []byte
	Event          func(kind, subject, message string)
	Changed        func()
}

// Node is a member of the cluster, as a possible backend.
type Node struct {
	Name   string
	Addr   netip.Addr
	Labels config.Labels
}

// Set is all the balancers of a process.
type Set struct{}

// New returns a Set with no balancers.
func New(Options) *Set { return &Set{} }

// Apply starts or reloads the balancers.
func (s *Set) Apply([]config.Balancer, map[config.Endpoint]*os.File) error {
	return errors.ErrUnsupported
}

// SetNodes feeds the backends of kind nodes.
func (s *Set) SetNodes([]Node) {}

// Status describes each balancer.
func (s *Set) Status() []Status { return nil }

// Cut resets all connections whose local address is ip.
func (s *Set) Cut(netip.Addr) {}

// Drain stops accepting and waits for the last connection or for ctx.
func (s *Set) Drain(context.Context) {}

// Close resets what is left.
func (s *Set) Close() {}
