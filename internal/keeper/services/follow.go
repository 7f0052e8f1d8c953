package services

import (
	"context"
	"slices"
	"time"

	"drover/internal/config"
	"drover/internal/lease"
	"drover/internal/runner"
	"drover/internal/runner/guard"
	"drover/internal/scheduler"
	"drover/internal/wakeup"
)

const (
	// listenFor is how long a starting node waits for the store before it runs
	// what it remembers, which may have been replaced meanwhile.
	listenFor = 5 * time.Second
	// withdrawFor bounds how long a stopped replica waits for every node to hear of it.
	withdrawFor = 5 * time.Second
	renewEvery  = time.Second
)

type follower struct {
	*Services
	began     time.Time
	withdrawn map[scheduler.Key]time.Time
}

type grant struct {
	fence uint64
	until lease.End
}

// follow puts the schedule into effect. It never waits for the store.
func (f *follower) follow(ctx context.Context) error {
	heard := f.opts.Control.Standing().Heard // before the records are read
	v, cfg, err := f.view(ctx)
	if err != nil {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.busy = !v.Idle() || len(f.runner.Replicas()) > 0
	// A restored schedule is not to be obeyed until it has been brought up to date.
	if s := v.Schedule; heard && s.Format <= scheduler.Format && s.Era == v.Era && s.Serial > f.inForce.Serial {
		f.inForce = s
	}
	if f.inForce.Serial > 0 {
		v.Schedule = f.inForce
	}
	v.Reports[v.Self] = f.ownReport(v.Era)
	if f.inForce.Serial == 0 {
		own := v.Reports[v.Self]
		own.Seen = v.Schedule.Serial
		v.Reports[v.Self] = own
	}
	f.opts.Located(v.Locations())
	f.runner.Configure(cfg)
	f.shelf.stock(v.Services)
	switch {
	case f.inForce.Serial > 0:
		f.wanted = f.assigned(v, cfg)
		f.withhold(v, cfg)
		f.runner.Set(f.wanted)
	case time.Since(f.began) > listenFor:
		f.wanted = f.runner.Remembered()
		f.withhold(v, cfg)
		f.runner.Set(f.wanted)
	}
	f.waits = len(f.withdrawn) > 0 || f.inForce.Serial == 0
	f.rest = min(tick, restPerPair*time.Duration(len(v.Members)*len(v.Members)))
	if f.ability.config != configOf(v) || !slices.Equal(f.ability.fallbacks, fallbacks(v.Services, f.inForce)) {
		wakeup.Raise(f.probing)
	}
	wakeup.Raise(f.reporting)
	wakeup.Raise(f.leading)
	return nil
}

// assigned is this node's part of the schedule. The caller holds mu.
func (f *follower) assigned(v scheduler.View, cfg *config.Config) (wanted []runner.Wanted) {
	withdrawn, byService := map[scheduler.Key]time.Time{}, map[string][]scheduler.Assignment{}
	for _, a := range v.Schedule.Assignments {
		byService[a.Service] = append(byService[a.Service], a)
	}
	circles := map[string]circle{}
	for _, a := range v.Schedule.Assignments {
		if a.ID != v.Self {
			continue
		}
		before := slices.IndexFunc(f.wanted, func(w runner.Wanted) bool { return w.Key == runner.Key(a.Key) && w.Fence == a.Fence })
		if !a.Runs() {
			since, known := f.withdrawn[a.Key]
			if !known {
				since = time.Now()
			}
			if before >= 0 && a.Serial > 0 && time.Since(since) < withdrawFor && !v.SeenByAll(a.Serial) {
				wanted, withdrawn[a.Key] = append(wanted, f.wanted[before]), since
			}
			continue
		}
		s, _ := cfg.Service(a.Service)
		within := v
		within.Schedule.Assignments = byService[a.Service]
		c, known := circles[a.Service]
		if !known {
			c = circleOf(within, cfg, s)
			circles[a.Service] = c
		}
		w := runner.Wanted{Key: runner.Key(a.Key), Fence: a.Fence, Host: hostName(within, cfg, a.Service, a.Index), Peers: c.hosts, Count: c.count}
		w.Workload = f.shelf.get(Version{a.Service, a.Version})
		if s.Version == a.Version {
			w.Workload = &s.Workload
		}
		if w.Workload == nil && before < 0 && f.fetching(v, a) {
			continue
		}
		w.Pin, w.AwaitsPin = scheduler.ImageOf(v.Schedule.Images, a.Key), true
		if held := f.leases[a.Key]; held.fence == a.Fence {
			w.Lease = held.until
		} else if before < 0 {
			wakeup.Raise(f.renewing)
		}
		wanted = append(wanted, w)
	}
	f.withdrawn = withdrawn
	return wanted
}

// fetching reports whether a copy that does not run yet has a good version, for which
// this node has yet to ask the others. The caller holds mu.
func (f *follower) fetching(v scheduler.View, a scheduler.Assignment) bool {
	return a.Version == v.GoodVersion(a.Service) && !slices.Contains(f.ability.fallbacks, Version{a.Service, a.Version}) &&
		!slices.ContainsFunc(f.runner.Replicas(), func(r runner.Replica) bool { return r.Key == runner.Key(a.Key) })
}

// circle is what a replica is told of its service's replicas.
type circle struct {
	hosts []string
	count int
}

func circleOf(v scheduler.View, cfg *config.Config, s config.Service) (c circle) {
	for _, index := range v.Indexes(s) {
		c.count++
		if name := hostName(v, cfg, s.Name, index); name != "" {
			c.hosts = append(c.hosts, name)
		}
	}
	return c
}

// hostName is how a replica's peers find it: by its DNS name or, with no zone,
// by the address of its newest copy's node, which is empty until it has a place.
func hostName(v scheduler.View, cfg *config.Config, service string, index int) string {
	if name := cfg.ReplicaHost(service, index); name != "" {
		return name
	}
	var host string
	for _, a := range v.Schedule.Assignments {
		// A copy of a version that has failed may run on for long beside the good one.
		if a.Service == service && a.Index == index && v.Addr(a.ID).IsValid() && (host == "" || a.Failure == "") {
			host = v.Addr(a.ID).String()
		}
	}
	return host
}

// renew extends the leases of this node's exclusive replicas. A read from a
// quorum is enough: whoever takes a replica away writes that first, and then
// waits for a whole lease.
func (s *Services) renew(ctx context.Context) error {
	s.mu.Lock()
	needed := slices.ContainsFunc(s.wanted, func(w runner.Wanted) bool { return w.Fence != 0 })
	s.mu.Unlock()
	if !needed {
		return nil
	}
	asked := guard.Now()
	stored, err := s.store.Fetch(ctx)
	if err != nil {
		return err
	}
	leases := map[scheduler.Key]grant{}
	for key, fence := range stored.Leased(s.opts.Self) {
		leases[key] = grant{fence, lease.Grant(asked, scheduler.Lease)}
	}
	s.mu.Lock()
	s.leases = leases
	s.mu.Unlock()
	wakeup.Raise(s.following)
	return nil
}
