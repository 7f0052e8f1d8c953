package jobs

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"drover/internal/jobs"
	"drover/internal/wakeup"
)

const (
	// Each node reads the clocks of the first few others, so all agree and a large cluster has little to do.
	clocksRead = 4
	readEvery  = 5 * time.Second
	// keepReading is how long the clock of a node that has gone still counts.
	keepReading = time.Hour
	// aloneAfter is how long a node with a quorum tries to read any clock before it trusts its own.
	aloneAfter = 10 * time.Second
)

// clock tells the cluster's time.
type clock struct {
	mu       sync.Mutex
	readings map[string]jobs.Reading // by node
	alone    bool                    // there is no other clock to go by
}

// now is not to be acted on until it is known.
func (c *clock) now() (now time.Time, known bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return jobs.Agree(time.Now(), uptime(), slices.Collect(maps.Values(c.readings))), c.alone || len(c.readings) > 0
}

func (c *clock) add(fresh map[string]jobs.Reading, alone bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for node, r := range c.readings {
		if _, read := fresh[node]; !read && len(fresh) < clocksRead && uptime()-r.Uptime < keepReading {
			fresh[node] = r
		}
	}
	c.readings, c.alone = fresh, alone
}

func (j *Jobs) readClocks(ctx context.Context) {
	since := uptime() // it has had jobs and a quorum
	for pause := tick; wakeup.Sleep(ctx, pause); {
		standing := j.opts.Control.Standing()
		if len(standing.Config.Jobs) == 0 || !standing.Quorum {
			since, pause = uptime(), time.Second
			continue
		}
		cluster, err := j.opts.Cluster(ctx)
		if err != nil {
			continue
		}
		up := slices.DeleteFunc(slices.Clone(cluster.Others), func(m Member) bool { return !m.Up })
		fresh := j.askClocks(ctx, up[:min(len(up), clocksRead)])
		if pause = readEvery; len(fresh) < min(len(cluster.Others), 2) {
			pause = time.Second // too few to outvote a wrong one
		}
		j.clock.add(fresh, len(cluster.Others) == 0 && len(standing.InTouch) <= 1 || uptime()-since > aloneAfter)
	}
}

func (j *Jobs) askClocks(ctx context.Context, nodes []Member) map[string]jobs.Reading {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	var mu sync.Mutex
	readings := map[string]jobs.Reading{}
	wakeup.All(nodes, func(_ int, m Member) {
		shown, err := j.opts.Clock(ctx, m.Name)
		if err != nil {
			return
		}
		mu.Lock()
		defer mu.Unlock()
		readings[m.Name] = jobs.Reading{Shown: shown, Uptime: uptime()}
	})
	return readings
}
