// Package vrrp makes the cluster one VRRP router among others.
package vrrp

import (
	"context"
	"errors"
	"log/slog"
	"net/netip"

	"drover/internal/api"
	"drover/internal/config"
)

// Options configure a Speaker.
type Options struct {
	Log     *slog.Logger
	Address config.Address
	Changed func()
	Event   func(kind, subject, message string)
}

// State is what the keeper acts on.
type State struct {
	Master   bool
	Rival    netip.Addr
	Announce uint64
}

// Speaker speaks VRRP for one floating address.
type Speaker struct{}

// NewSpeaker makes a speaker.
func NewSpeaker(Options) *Speaker { return &Speaker{} }

// Run listens and speaks until ctx ends.
func (s *Speaker) Run(context.Context) error { return errors.ErrUnsupported }

// SetLink names the interface and this node's own addresses on it.
func (s *Speaker) SetLink(ifindex int, source4, source6 netip.Addr) {}

// Activate makes this node the cluster's speaker.
func (s *Speaker) Activate(inherit bool) {}

// Deactivate undoes Activate.
func (s *Speaker) Deactivate(resign bool) {}

// SetMembers names the cluster's nodes.
func (s *Speaker) SetMembers([]netip.Addr) {}

// State is the speaker's state.
func (s *Speaker) State() State { return State{} }

// Warnings lists what an operator should look at.
func (s *Speaker) Warnings() []api.Warning { return nil }
