package web

import (
	"context"
	"slices"
	"sync"
	"time"

	"drover/internal/api"
	"drover/internal/notice"
	"drover/internal/wakeup"
)

// shownEvents is how many events an overview has.
const shownEvents = 300

// look gathers an overview. Only the status is essential.
func (d *dashboard) look(ctx context.Context) (api.Overview, error) {
	var (
		events []notice.Event
		wait   sync.WaitGroup
	)
	wait.Go(func() { events, _ = d.keeper.events.get(ctx) })
	status, err := d.keeper.status.get(ctx)
	var carriers []string
	for _, b := range status.Balancers {
		if !slices.Contains(carriers, b.Node) {
			carriers = append(carriers, b.Node)
		}
	}
	stats := d.stats(ctx, carriers)
	wait.Wait()
	if err != nil {
		return api.Overview{}, err
	}
	d.graphs.watch(time.Now(), slices.DeleteFunc(carriers, func(node string) bool { return node == status.Node }))
	o := api.Overview{
		Time: time.Now(), Status: status, Pools: []api.PoolStats{}, Graphs: d.graphs.all(), GraphStep: graphStep,
		Events: append([]notice.Event{}, events[max(0, len(events)-shownEvents):]...),
	}
	for _, b := range status.Balancers {
		for _, s := range stats {
			if i := slices.IndexFunc(s.Pools, func(p api.PoolStats) bool { return p.Name == b.Name }); i >= 0 && s.Node == b.Node {
				o.Pools = append(o.Pools, s.Pools[i])
			}
		}
	}
	return o, nil
}

// stats returns the counters of those of the nodes that answer soon.
func (d *dashboard) stats(ctx context.Context, nodes []string) []api.Stats {
	ctx, cancel := context.WithTimeout(ctx, graphStep)
	defer cancel()
	all := make([]api.Stats, len(nodes))
	wakeup.All(nodes, func(i int, node string) {
		if stats, err := ask(ctx, d.keeper, api.PostStats, api.StatsRequest{Node: node}); err == nil {
			all[i] = stats
		}
	})
	return slices.DeleteFunc(all, func(s api.Stats) bool { return s.Node == "" })
}

// sample feeds the graphs: always from this node, and from the others that carry
// traffic only while someone watches.
func (d *dashboard) sample(ctx context.Context) {
	ticker := time.NewTicker(graphStep)
	defer ticker.Stop()
	for wakeup.Next(ctx, ticker.C) {
		if d.settings.Load().Dashboard != nil {
			d.graphs.add(d.stats(ctx, append([]string{""}, d.graphs.watched(time.Now())...)))
		}
	}
}
