package floating

import (
	"cmp"
	"context"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	"drover/internal/api"
	"drover/internal/election"
	"drover/internal/mesh"
	"drover/internal/notice"
)

// Snapshot is the election as this node sees it.
type Snapshot struct {
	// Addresses lack what only other nodes know: their reasons and connections.
	Addresses []api.Address
	Holders   map[string]mesh.ID // by address
	Own       map[string]Own     // likewise
	Alive     map[mesh.ID]netip.Addr
	Drained   bool
	Warnings  notice.Warnings
	self      mesh.ID
}

// Own is what a node knows of itself, for one address.
type Own struct {
	Unfit       string `json:"unfit,omitempty"`
	Holding     bool   `json:"holding,omitempty"`
	Draining    bool   `json:"draining,omitempty"`
	Connections int    `json:"connections,omitempty"`
}

// Snapshot describes the present state.
func (l *Loop) Snapshot(ctx context.Context) (Snapshot, error) { return l.snapshot(ctx, true) }

// Hears reports whether a node is this one, is heard, or is a holder that is heard of.
func (s Snapshot) Hears(id mesh.ID) bool {
	_, heard := s.Alive[id]
	return heard || id == s.self || slices.Contains(slices.Collect(maps.Values(s.Holders)), id)
}

// Outline is Snapshot for work that repeats. It leaves out what costs the loop
// addresses times nodes: the unfit, and standbys that the holder has not named.
func (l *Loop) Outline(ctx context.Context) (Snapshot, error) { return l.snapshot(ctx, false) }

func (l *Loop) snapshot(ctx context.Context, everyNode bool) (s Snapshot, err error) {
	err = l.await(ctx, func(now time.Time) bool {
		s = Snapshot{
			Addresses: []api.Address{}, Holders: map[string]mesh.ID{}, Own: map[string]Own{},
			Alive: map[mesh.ID]netip.Addr{}, Drained: l.drained || l.leaving, self: mesh.ID(l.self),
		}
		peers := l.engine.Peers()
		for _, p := range peers {
			if p.Alive {
				s.Alive[mesh.ID(p.ID)] = l.link.peer(p.ID).addr
			}
		}
		s.Warnings = l.peerWarnings(now)
		for _, e := range l.entries {
			v := l.engine.View(now, e.key)
			weighed := slices.DeleteFunc(slices.Clone(peers), func(p election.Peer) bool {
				return !everyNode && !slices.Contains(v.Claim.Next[:], p.ID)
			})
			s.Addresses, s.Holders[e.Name] = append(s.Addresses, l.describe(now, e, v, weighed)), mesh.ID(v.Holder)
			s.Own[e.Name] = Own{e.reason, v.Role.InCharge(), v.Role == election.Draining, l.report.States[e.Name].Connections}
			warnings := slices.Concat(l.addressWarnings(e, v), l.moveWarnings(e, v), l.leaseWarnings(now, e, v))
			s.Warnings = append(s.Warnings, warnings.Since(s.Warnings)...)
		}
		return true
	})
	return s, err
}

func (l *Loop) describe(now time.Time, e *entry, v election.View, peers []election.Peer) api.Address {
	a := api.Address{Name: e.Name, IPs: e.IPs, Standbys: []string{}, Exclusive: e.Exclusive}
	if e.Exclusive {
		a.Voters = l.names(l.leases.Roll().All())
	}
	state := l.report.States[e.Name]
	switch {
	case v.Claim.Ceded && e.Exclusive:
		a.Reason = "its next holder waits for a lease"
	case v.Claim.Ceded && e.standing.Outsider != "":
		a.Reason = e.standing.Outsider + " has it"
	case v.Claim.Ceded:
		a.Reason = "it waits for its turn as a VRRP backup"
	case v.Relayed:
		a.Holder, a.Reason = l.name(v.Holder), "so other nodes say"
	case v.Holder != 0:
		a.Holder, a.Reason = l.name(v.Holder), v.Claim.Cause.String()
		a.Since = now.Add(-v.Claim.Tenure).Round(time.Millisecond)
	case l.engine.Phase() != election.Running:
		a.Reason = "this node is starting"
	case e.Exclusive && l.shortfall != "":
		a.Reason = l.shortfall
	case state.Stranger != "":
		a.Reason = "a machine outside the cluster uses it"
	default:
		a.Reason = "no node can hold it"
	}

	fitness := map[election.NodeID]election.Fitness{l.self: e.local.Fitness}
	for _, p := range peers {
		if c, ok := p.Claims[e.key]; ok && p.Phase != election.Checking {
			fitness[p.ID] = c.Fitness
		}
	}
	place := func(id election.NodeID) uint { return uint(slices.Index(v.Claim.Next[:], id)) } // the unnamed come last
	for _, id := range slices.SortedFunc(maps.Keys(fitness), func(a, b election.NodeID) int {
		return cmp.Or(cmp.Compare(place(a), place(b)), strings.Compare(l.name(a), l.name(b)))
	}) {
		if fitness[id] > election.Drained && id != v.Holder {
			a.Standbys = append(a.Standbys, l.name(id))
		}
		if fitness[id] != election.Fit {
			a.Unfit = append(a.Unfit, api.Unfit{Node: l.name(id), Reason: "it says that it is not fit"})
		}
	}
	return a
}
