package node

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"slices"
	"sync"
	"time"

	"drover/internal/admin"
	"drover/internal/api"
	"drover/internal/config"
	"drover/internal/node/control"
	"drover/internal/node/override"
	"drover/internal/version"
)

var peerStats = api.Route[api.None, api.Stats]{Method: http.MethodGet, Path: "/peer/v1/stats"}

// overrides is the cluster's records of drained and weighed backends.
const overrides = control.Table[api.Override]("backend/")

// backends is the node's part in drains, weights and statistics.
type backends struct {
	admin      *admin.Socket
	overriding sync.Mutex // held across a change
	started    time.Time
}

func (n *node) openBackends(from *handoff) {
	n.started = time.Now()
	n.applyOverrides(context.Background()) // before any worker serves
	n.admin = admin.NewSocket(admin.Node{
		Stats:  func(ctx context.Context) (api.Stats, error) { return n.ownStats(ctx, api.None{}) },
		Change: n.changeBackend,
	}, from.Admin)
}

func (n *node) applyOverrides(ctx context.Context) {
	if err := n.workers.SetOverrides(ctx, override.Sorted(overrides.All(n.plane))); err != nil {
		n.log.Error("the worker has not taken the drained backends yet", "error", err)
	}
}

func (n *node) serveAdmin(ctx context.Context) error {
	n.admin.Run(ctx, func() config.AdminSocket { return n.running().cfg.AdminSocket })
	return nil
}

// changeBackend drains, resumes or weighs backends on every node.
func (n *node) changeBackend(ctx context.Context, req api.BackendRequest) (result api.BackendResult, err error) {
	n.overriding.Lock()
	defer n.overriding.Unlock()
	pools, err := n.workers.Stats(ctx)
	if err != nil {
		return result, err
	}
	existing := override.Sorted(overrides.All(n.plane))
	planned, err := override.Plan(req, pools, existing)
	if err != nil {
		return result, err
	}
	set, remove := override.Edits(existing, planned)
	for _, o := range set {
		if result.Behind, err = overrides.Set(ctx, n.plane, override.Key(o), o); err != nil {
			return result, fmt.Errorf("cannot change backend %s of %s: %w", o.Backend, o.Pool, err)
		}
	}
	for _, key := range remove {
		if result.Behind, err = overrides.Delete(ctx, n.plane, key); err != nil {
			return result, fmt.Errorf("cannot change backend %s: %w", req.Backend, err)
		}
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
	return result, nil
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
