package keeper

import (
	"cmp"
	"context"
	"maps"
	"runtime"
	"sync"

	"drover/internal/api"
	"drover/internal/keeper/workers"
	"drover/internal/mesh"
	"drover/internal/version"
	"drover/internal/worker/protocol"
)

// condition answers the probes. It takes a turn in the election's loop, and so
// fails if that is stuck. The store does not count: traffic never waits for it.
func (n *node) condition(ctx context.Context, _ api.None) (api.Condition, error) {
	seen, err := n.loop.Outline(ctx)
	c := n.workers.Condition()
	if seen.Drained {
		c.Unready = cmp.Or(c.Unready, "it is drained, or stopping")
	}
	return c, err
}

// vitals asks no other node, so that scraping them all costs no more than their number.
func (n *node) vitals(ctx context.Context, _ api.None) (api.Vitals, error) {
	seen, err := n.loop.Snapshot(ctx)
	if err != nil {
		return api.Vitals{}, err
	}
	cfg, self := n.running().cfg, n.mesh.Self()
	v := api.Vitals{
		Cluster: cfg.Cluster, Node: self.Name, Version: version.String(), Started: n.started, Drained: seen.Drained,
		Peers: []api.PeerVitals{}, Addresses: []api.AddressVitals{}, Events: n.journal.Counts(),
	}
	// A worker that does not answer has no counters, and the condition says so.
	var asking sync.WaitGroup
	brief, cancel := context.WithTimeout(ctx, 2*askWithin)
	defer cancel()
	asking.Go(func() {
		pools, _ := n.workers.Stats(brief)
		v.Pools = append([]api.PoolStats{}, pools...)
	})
	if cfg.DNS != nil {
		asking.Go(func() {
			if stats, err := workers.Ask(brief, n.workers, protocol.DNSStats); err == nil {
				v.DNS = &stats
			}
		})
	}
	var inWorker, inStore int
	asking.Go(func() { inWorker, _ = workers.Ask(brief, n.workers, protocol.Goroutines) })
	asking.Go(func() { inStore, _ = n.plane.Goroutines(brief) })
	own, _ := n.report(ctx, api.None{}) // it fails only as the snapshot does
	asking.Wait()
	v.Goroutines = map[string]int{"keeper": runtime.NumGoroutine(), "worker": inWorker, "store": inStore}
	maps.DeleteFunc(v.Goroutines, func(_ string, count int) bool { return count == 0 })

	for _, m := range n.cluster.members(seen) {
		if m.ID != self.ID {
			v.Peers = append(v.Peers, api.PeerVitals{Name: m.Name, Up: m.Alive})
		}
	}
	for _, a := range seen.Addresses {
		v.Addresses = append(v.Addresses, api.AddressVitals{Name: a.Name, Holder: a.Holder, Standbys: len(a.Standbys), Fit: seen.Own[a.Name].Unfit == ""})
	}
	var status api.Status
	self.Alive = true
	if err := n.describe(ctx, &status, []mesh.Member{self}, map[string]report{self.Name: own}); err != nil {
		return v, err
	}
	v.Revision, v.Store, v.Role, v.Services, v.Warnings = status.Revision, status.Store, status.Nodes[0].Store, status.Services, status.Warnings
	v.Space, v.Kubernetes, v.Jobs = n.plane.Space(), status.Kubernetes, status.Jobs
	v.Condition, err = n.condition(ctx, api.None{})
	return v, err
}
