// Package runner runs this node's replicas, as processes or containers. Each
// has a guard, a process of its own that outlives the keeper.
package runner

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"drover/internal/config"
	"drover/internal/notice"
	"drover/internal/wakeup"
)

// Options are what a Runner needs from its node.
type Options struct {
	Log     *slog.Logger
	DataDir string
	Config  string // the config file, in whose folder relative paths start
	Node    string
	Address func() netip.Addr // the node's own; invalid while unknown
	NoExec  bool
	Jobs    bool   // it runs the attempts of jobs, in folders of their own
	Changed func() // Replicas has changed; must not block
	Event   notice.Recorder
}

// Runner keeps the wanted replicas running.
type Runner struct {
	spawning sync.Mutex // held while a guard starts

	opts       Options
	files      atomic.Pointer[configFiles]
	remembered []Wanted
	added      chan struct{}
	halting    atomic.Bool // the haltFile was there at the last look

	mu    sync.Mutex // also guards the shared fields of each slot
	slots map[Key]*slot
	told  bool // Set has been called
}

// New adopts the replicas that an earlier keeper left running, so Replicas is
// true from the start. Nothing is started or stopped before the first Set.
func New(opts Options, cfg *config.Config) (r *Runner, err error) {
	if opts.DataDir, err = filepath.Abs(opts.DataDir); err != nil {
		return nil, err
	}
	r = &Runner{opts: opts, added: make(chan struct{}, 1), slots: map[Key]*slot{}}
	r.Configure(cfg)
	_ = os.Remove(filepath.Join(opts.DataDir, haltFile)) // if it stays, each replica's reason says so
	var adopting sync.WaitGroup
	for _, key := range keysIn(filepath.Join(opts.DataDir, opts.slotsDir())) {
		s := r.newSlot(key)
		adopting.Go(s.adopt)
	}
	adopting.Wait()
	for _, s := range r.sorted() {
		if s.record.Wanted {
			r.remembered = append(r.remembered, s.record.Replica)
		}
	}
	return r, nil
}

// Run works until ctx ends, and leaves the replicas running.
func (r *Runner) Run(ctx context.Context) error {
	var tending sync.WaitGroup
	defer tending.Wait()
	for {
		r.halted()
		pause := wakeup.Never
		r.mu.Lock()
		for _, s := range r.slots {
			pause = haltPoll
			if !s.tended {
				s.tended = true
				tending.Go(func() { s.tend(ctx) })
			}
		}
		r.mu.Unlock()
		if !wakeup.Wait(ctx, r.added, pause) {
			return nil
		}
	}
}

// Set says which replicas should run. It is cheap and does not block. One
// that is left out drains (a second for the balancers to hear of it, then until
// its balanced ports have no connection, at most DrainTimeout) and stops: so
// take it off the cluster's ready list no later than this call.
func (r *Runner) Set(wanted []Wanted) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.told = true
	listed := map[Key]bool{}
	for _, w := range wanted {
		if key, ok := parseKey(w.folder()); !ok || key != w.Key {
			r.opts.Log.Error("a replica has a name that no folder can have", "replica", w.folder())
			continue
		}
		s := r.slots[w.Key]
		if s == nil {
			s = r.newSlot(w.Key)
			wakeup.Raise(r.added)
		}
		lease := w.Lease
		if s.goal != nil && s.goal.Fence == w.Fence {
			lease = max(lease, s.goal.lease)
		}
		if w.Workload == nil && s.goal != nil {
			w.Workload = s.goal.Workload
		}
		w.Lease = 0
		s.goal, listed[w.Key] = &goal{w, lease}, true
	}
	for key, s := range r.slots {
		if !listed[key] {
			s.goal = nil
		}
		wakeup.Raise(s.wake)
	}
}

// Remembered returns what was wanted when the last keeper ended, for a start
// without a quorum.
func (r *Runner) Remembered() []Wanted { return slices.Clone(r.remembered) }

// Replicas lists what is wanted or has not yet ended, ordered by Key.
func (r *Runner) Replicas() (list []Replica) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, s := range r.sorted() {
		list = append(list, s.shown)
	}
	return list
}

func (r *Runner) sorted() []*slot {
	return slices.SortedFunc(maps.Values(r.slots), func(a, b *slot) int {
		return cmp.Or(cmp.Compare(a.key.Service, b.key.Service), cmp.Compare(a.key.Index, b.key.Index), cmp.Compare(a.key.Version, b.key.Version))
	})
}
