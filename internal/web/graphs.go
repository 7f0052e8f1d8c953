package web

import (
	"cmp"
	"math"
	"slices"
	"sync"
	"time"

	"drover/internal/api"
)

const (
	graphStep   = 2 * time.Second
	graphPoints = 60
	// watchedFor is how long other nodes are sampled after a look.
	watchedFor = graphPoints * graphStep
)

// line names a backend or, with no backend, its pool.
type line struct{ pool, backend string }

// reading is one node's counters at one time.
type reading struct {
	time    time.Time
	traffic map[line]api.Traffic
}

// graphs turns counters into the rates of the last minutes, summed over nodes.
type graphs struct {
	mu     sync.Mutex
	last   map[string]reading // by node
	lines  map[line]api.Graph // whose slices are never changed
	others map[string]time.Time
}

// watch notes that these other nodes carry traffic that someone looks at.
func (g *graphs) watch(now time.Time, nodes []string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.others == nil {
		g.others = map[string]time.Time{}
	}
	for _, node := range nodes {
		g.others[node] = now
	}
}

func (g *graphs) watched(now time.Time) (nodes []string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for node, since := range g.others {
		if now.Sub(since) > watchedFor {
			delete(g.others, node)
		} else {
			nodes = append(nodes, node)
		}
	}
	return nodes
}

// add appends one point to every graph, and forgets the backends that have gone.
func (g *graphs) add(all []api.Stats) {
	g.mu.Lock()
	defer g.mu.Unlock()
	type point struct{ rate, bytes float64 }
	points, readings := map[line]point{}, map[string]reading{}
	for _, stats := range all {
		now, before := read(stats), g.last[stats.Node]
		readings[stats.Node] = now
		seconds := now.time.Sub(before.time).Seconds()
		for l, t := range now.traffic {
			p := points[l]
			// A new worker counts from zero again.
			if was, known := before.traffic[l]; known && seconds > 0 && t.Total >= was.Total && bytesOf(t) >= bytesOf(was) {
				p.rate += float64(t.Total-was.Total) / seconds
				p.bytes += float64(bytesOf(t)-bytesOf(was)) / seconds
			}
			points[l] = p
		}
	}
	g.last = readings
	if len(all) == 0 { // a worker that is being replaced
		for l := range g.lines {
			points[l] = point{}
		}
	}
	lines := map[line]api.Graph{}
	for l, p := range points {
		old := g.lines[l]
		lines[l] = api.Graph{Pool: l.pool, Backend: l.backend, Rate: extend(old.Rate, p.rate), Bytes: extend(old.Bytes, p.bytes)}
	}
	g.lines = lines
}

func read(stats api.Stats) reading {
	r := reading{stats.Time, map[line]api.Traffic{}}
	for _, pool := range stats.Pools {
		r.traffic[line{pool: pool.Name}] = pool.Traffic
		for _, b := range pool.Backends {
			r.traffic[line{pool.Name, b.Address.String()}] = b.Traffic
		}
	}
	return r
}

func bytesOf(t api.Traffic) uint64 { return t.BytesIn + t.BytesOut }

func extend(points []float32, next float64) []float32 {
	return append(slices.Clone(points[max(0, len(points)-graphPoints+1):]), float32(math.Round(next*10)/10))
}

func (g *graphs) all() []api.Graph {
	g.mu.Lock()
	defer g.mu.Unlock()
	all := make([]api.Graph, 0, len(g.lines))
	for _, graph := range g.lines {
		all = append(all, graph)
	}
	slices.SortFunc(all, func(a, b api.Graph) int {
		return cmp.Or(cmp.Compare(a.Pool, b.Pool), cmp.Compare(a.Backend, b.Backend))
	})
	return all
}
