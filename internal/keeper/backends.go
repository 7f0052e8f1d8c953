package keeper

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"sync"
	"time"

	"drover/internal/admin"
	"drover/internal/api"
	"drover/internal/config"
	"drover/internal/keeper/control"
	"drover/internal/keeper/override"
	"drover/internal/keeper/workers"
	"drover/internal/notice"
	"drover/internal/shortage"
	"drover/internal/version"
	"drover/internal/worker/protocol"
)

var (
	peerStats = api.Route[api.None, api.Stats]{Method: http.MethodGet, Path: "/peer/v1/stats"}
	peerCut   = api.Route[api.BackendRef, api.None]{Method: http.MethodPost, Path: "/peer/v1/backend/cut"}
)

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
		Change: n.changeBackend, Others: n.othersStats, Cut: n.cutBackend, Affords: shortage.Client.Affords,
	}, from.Admin)
}

func (n *node) applyOverrides(ctx context.Context) {
	workers.Set(n.workers, protocol.Overrides, override.Sorted(overrides.All(n.plane)))
	if err := n.workers.Flush(ctx); err != nil {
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
			n.journal.Record(notice.BackendSet, o.Pool, fmt.Sprintf("an operator has set backend %s to %s", o.Backend, describeOverride(o)))
		}
	}
	return result, nil
}

// cutBackend resets a backend's connections on every live node.
func (n *node) cutBackend(ctx context.Context, ref api.BackendRef) error {
	_, err := n.cutOwn(ctx, ref)
	for _, r := range askAll(ctx, 2*askWithin, n.cluster, n.cluster.others(ctx), peerCut, ref, nil) {
		if r.err != nil {
			err = errors.Join(err, fmt.Errorf("the connections through %s stay: %w", r.from.Name, r.err))
		}
	}
	return err
}

func (n *node) cutOwn(ctx context.Context, ref api.BackendRef) (api.None, error) {
	return api.None{}, n.workers.CutBackend(ctx, ref)
}

func (n *node) othersStats(ctx context.Context) (all []api.Stats, err error) {
	for _, r := range askAll(ctx, askWithin, n.cluster, n.cluster.others(ctx), peerStats, api.None{}, nil) {
		all, err = append(all, r.answer), errors.Join(err, r.err)
	}
	return all, errors.Join(err, ctx.Err())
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
	m, err := n.cluster.find(ctx, req.Node)
	if err != nil {
		return api.Stats{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, 2*askWithin)
	defer cancel()
	return ask(ctx, n.cluster, m, peerStats, api.None{}, n.ownStats)
}
