package keeper

import (
	"context"
	"math/rand/v2"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"drover/internal/api"
	"drover/internal/config"
	"drover/internal/jobs"
	"drover/internal/keeper/services"
	"drover/internal/keeper/workers"
	"drover/internal/runner"
	"drover/internal/scheduler"
	"drover/internal/worker/protocol"
)

var peerWorkload = api.Route[services.Version, config.Workload]{Method: http.MethodPost, Path: "/peer/v1/workload"}

// fetchWorkload asks the other nodes in turn, as the answer may be large.
func (n *node) fetchWorkload(ctx context.Context, version services.Version) *config.Workload {
	others := n.cluster.others(ctx)
	for _, i := range rand.Perm(len(others)) { // so that one that hangs is not first each time
		if workload, err := ask(ctx, n.cluster, others[i], peerWorkload, version, nil); err == nil {
			return &workload
		}
	}
	return nil
}

func (n *node) openServices(name string, drained bool) (err error) {
	n.services, err = services.New(services.Options{
		Log: n.log.Logger, Self: n.mesh.Self().ID.String(), Control: n.plane, Drained: drained,
		Members: n.schedulable, Event: n.journal.Record, FetchWorkload: n.fetchWorkload,
		Located: func(all []api.Location) { workers.Set(n.workers, protocol.Replicas, append([]api.Location{}, all...)) },
		Runner:  n.runnerOptions(name),
	})
	return err
}

func (n *node) runnerOptions(name string) runner.Options {
	return runner.Options{
		Log: n.log.Logger, DataDir: n.data.path, Config: n.opts.ConfigPath, Node: name, NoExec: n.opts.NoExec, Event: n.journal.Record,
		Address: func() netip.Addr { return n.mesh.Self().Addr },
	}
}

// schedulable lists the members with both the election's word on them and gossip's.
func (n *node) schedulable(ctx context.Context) (members []scheduler.Member, err error) {
	seen, err := n.loop.Outline(ctx)
	for _, m := range n.mesh.Members() {
		host := scheduler.Host{ID: m.ID.String(), Name: m.Name}
		members = append(members, scheduler.Member{Host: host, Addr: m.Addr, Labels: m.Labels, Heard: seen.Hears(m.ID), Alive: m.Alive})
	}
	slices.SortFunc(members, func(a, b scheduler.Member) int { return strings.Compare(a.Name, b.Name) })
	return members, err
}

func (n *node) whatIf(ctx context.Context, request api.WhatIfRequest) (api.WhatIf, error) {
	status, err := n.status(ctx, api.None{})
	if err != nil {
		return api.WhatIf{}, err
	}
	result, err := n.services.WhatIf(ctx, status, request)
	result.Jobs = jobs.WhatIf(status, result.Nodes, result.Store.Quorum)
	return result, err
}
