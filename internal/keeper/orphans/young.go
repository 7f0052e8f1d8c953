package orphans

import (
	"context"
	"net/netip"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"drover/internal/address"
	"drover/internal/mesh"
	"drover/internal/wakeup"
)

// A will has a connection only from the second look that finds it. So the heirs are also
// told of each one as it opens. These limits bound what that costs a busy node.
const (
	reportsPerSecond = 20
	perReport        = 128
	// reportShare makes reports rarer as they take longer, so that they add little to an overload.
	reportShare = 10
	// reportWithin is long, since the next report after a failure costs a handshake.
	reportWithin = 5 * time.Second
	maxQueued    = 8 // reports for one heir
	// youngFor outlasts the two looks, however far apart they are.
	youngFor = 2*retellEvery + listEvery
)

// opening is a connection of another node, and when that was reported.
type opening struct {
	address.Connection
	at time.Time
}

// ReceiveOpened takes connections that another node has just got.
func (e *Executor) ReceiveOpened(report Will) {
	e.mu.Lock()
	defer e.mu.Unlock()
	now := time.Now()
	for id, young := range e.young {
		if len(young) == 0 || now.Sub(young[len(young)-1].at) > youngFor {
			delete(e.young, id)
		}
	}
	young := e.young[report.From]
	for _, c := range report.Connections[:min(len(report.Connections), maxConnections)] {
		young = append(young, opening{c, now})
	}
	e.young[report.From] = young[max(0, len(young)-maxConnections):]
}

// inheritYoung adds to orphans as inherit does. The caller holds e.mu.
func (e *Executor) inheritYoung(view Election, orphans map[netip.Addr][]address.Connection) {
	for id, young := range e.young {
		if view.Alive[id] {
			continue
		}
		e.young[id] = slices.DeleteFunc(young, func(o opening) bool {
			ip := o.Server.Addr()
			held := slices.Contains(view.Held, ip)
			if held && time.Since(o.at) <= youngFor {
				orphans[ip] = append(orphans[ip], o.Connection)
			}
			return held
		})
	}
	for ip, connections := range orphans {
		slices.SortFunc(connections, compare)
		orphans[ip] = slices.Compact(connections)
	}
}

// reportOpenings follows the views that bequeath gets, and watches while there is an heir to tell.
func (e *Executor) reportOpenings(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	opened, limiter := make(chan address.Connection, perReport), rate.NewLimiter(reportsPerSecond, reportsPerSecond)
	var watched []netip.Addr
	queues := map[mesh.ID]chan []address.Connection{} // by heir
	stop := func() {}
	defer func() { stop() }()
	for {
		select {
		case <-ctx.Done():
			return
		case first := <-opened:
			_ = limiter.Wait(ctx) // it fails only once ctx has ended
			batch := []address.Connection{first}
			for range len(opened) {
				batch = append(batch, <-opened)
			}
			for _, heir := range e.view.Load().Heirs {
				if queues[heir.ID] == nil {
					queue := make(chan []address.Connection, maxQueued)
					queues[heir.ID] = queue
					running.Go(func() { e.report(ctx, heir.ID, queue) })
				}
				wakeup.Offer(queues[heir.ID], batch)
			}
		case <-e.viewed:
			var wanted []netip.Addr
			if view := e.view.Load(); len(view.Heirs) > 0 {
				wanted = view.Served
			}
			if !slices.Equal(wanted, watched) {
				stop()
				watched, stop = wanted, e.watchOpenings(ctx, wanted, opened, &running)
			}
		}
	}
}

func (e *Executor) watchOpenings(ctx context.Context, ips []netip.Addr, opened chan<- address.Connection, running *sync.WaitGroup) (stop func()) {
	ctx, stop = context.WithCancel(ctx)
	if len(ips) > 0 {
		running.Go(func() {
			err := e.opts.Kernel.WatchOpenings(ctx, ips, opened)
			if ctx.Err() == nil {
				e.opts.Log.Warn("cannot watch for new connections; if this node dies, the youngest are not reset", "error", err)
			}
		})
	}
	return stop
}

// report makes one call at a time, and only to one heir, so that a silent one delays no other.
func (e *Executor) report(ctx context.Context, id mesh.ID, queue <-chan []address.Connection) {
	for {
		report := Will{From: e.opts.Self}
		select {
		case <-ctx.Done():
			return
		case report.Connections = <-queue:
		}
		for range len(queue) {
			report.Connections = slices.Concat(report.Connections, <-queue)
		}
		began, heirs := time.Now(), e.view.Load().Heirs
		if i := slices.IndexFunc(heirs, func(m mesh.Member) bool { return m.ID == id }); i >= 0 {
			call, cancel := context.WithTimeout(ctx, reportWithin)
			_ = e.opts.TellOpened(call, heirs[i], report) // the will makes up for it
			cancel()
		}
		wakeup.Sleep(ctx, min(reportShare*time.Since(began), lookEvery))
	}
}
