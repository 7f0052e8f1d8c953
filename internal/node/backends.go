package node

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"slices"
	"time"

	"drover/internal/admin"
	"drover/internal/api"
	"drover/internal/config"
	"drover/internal/node/override"
	"drover/internal/version"
)

var (
	peerStats     = api.Route[api.None, api.Stats]{Method: http.MethodGet, Path: "/peer/v1/stats"}
	peerOverrides = api.Route[override.Ledger, override.Ledger]{Method: http.MethodPost, Path: "/peer/v1/overrides"}
)

// backends is the node's part in drains, weights and statistics.
type backends struct {
	overrides    *override.Book
	admin        *admin.Socket
	peersChanged chan struct{}
	started      time.Time
}

func (n *node) openBackends(from *handoff) {
	n.started = time.Now()
	n.overrides = override.Open(override.Options{
		Dir: n.data.path, Inherited: from.Overrides, Peers: n.overridePeers, Apply: n.workers.SetOverrides,
	})
	n.admin = admin.NewSocket(admin.Node{
		Stats:  func(ctx context.Context) (api.Stats, error) { return n.ownStats(ctx, api.None{}) },
		Change: n.changeBackend,
	}, from.Admin)
}

func (n *node) spreadOverrides(ctx context.Context) error {
	n.overrides.Run(ctx, n.peersChanged)
	return nil
}

func (n *node) serveAdmin(ctx context.Context) error {
	n.admin.Run(ctx, func() config.AdminSocket { return n.running().cfg.AdminSocket })
	return nil
}

func (n *node) backendWarnings() []api.Warning {
	return slices.Concat(n.overrides.Warnings(), n.admin.Warnings())
}

func (n *node) overridePeers() (peers []override.Peer) {
	self := n.mesh.Self().ID
	for _, m := range n.mesh.Members() {
		if m.Alive && m.ID != self {
			peers = append(peers, override.Peer{
				ID: m.ID.String(), Name: m.Name,
				Exchange: func(ctx context.Context, own override.Ledger) (override.Ledger, error) {
					return callPeer(ctx, n.peers, m, peerOverrides, own)
				},
			})
		}
	}
	return peers
}

// changeBackend drains, resumes or weighs backends on every node.
func (n *node) changeBackend(ctx context.Context, req api.BackendRequest) (result api.BackendResult, err error) {
	pools, err := n.workers.Stats(ctx)
	if err != nil {
		return result, err
	}
	planned, err := override.Plan(req, pools, n.overrides.List())
	if err != nil {
		return result, err
	}
	for _, o := range planned {
		ref := api.BackendRef{Pool: o.Pool, Backend: o.Backend}
		// A new word on a name comes with the undoing of an old one on its address.
		aside := req.State != "" && o.State != req.State
		if !aside && !slices.Contains(result.Changed, ref) {
			result.Changed = append(result.Changed, ref)
			n.journal.Record("backend-set", o.Pool, fmt.Sprintf("an operator has set backend %s to %s", o.Backend, describeOverride(o)))
		}
	}
	result.Behind, err = n.overrides.Set(ctx, planned)
	for _, m := range n.mesh.Members() {
		if !m.Alive && !slices.Contains(result.Behind, m.Name) {
			result.Behind = append(result.Behind, m.Name)
		}
	}
	if result.Behind = append([]string{}, result.Behind...); err != nil {
		err = fmt.Errorf("recorded, but not yet in effect on this node: %w", err)
	}
	return result, err
}

func describeOverride(o api.Override) string {
	switch {
	case o.State != "":
		return string(o.State)
	case o.Weight == api.ConfiguredWeight:
		return "its configured weight"
	}
	return fmt.Sprint("weight ", o.Weight)
}

func (n *node) ownStats(ctx context.Context, _ api.None) (api.Stats, error) {
	pools, err := n.workers.Stats(ctx)
	return api.Stats{
		Node: n.mesh.Self().Name, Version: version.String(), PID: os.Getpid(), Started: n.started, Time: time.Now(),
		Pools: append([]api.PoolStats{}, pools...),
	}, err
}

func (n *node) stats(ctx context.Context, req api.StatsRequest) (api.Stats, error) {
	if req.Node == "" {
		return n.ownStats(ctx, api.None{})
	}
	seen, err := n.loop.Snapshot(ctx)
	if err != nil {
		return api.Stats{}, err
	}
	m, err := findMember(n.members(seen), req.Node)
	if err != nil {
		return api.Stats{}, err
	}
	if m.ID == n.mesh.Self().ID {
		return n.ownStats(ctx, api.None{})
	}
	ctx, cancel := context.WithTimeout(ctx, 2*askWithin)
	defer cancel()
	return callPeer(ctx, n.peers, m, peerStats, api.None{})
}
