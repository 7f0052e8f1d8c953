// Package orphans ends the connections that a dead node leaves behind. A client that
// only waits, for an answer or on a watch, sends nothing, and so would not learn
// of its loss before a keepalive of its own.
//
// Each node tells its heirs which connections it serves on floating
// addresses. When it dies, the one that then holds an address resets those clients.
package orphans

import (
	"context"
	"log/slog"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"drover/internal/address"
	"drover/internal/mesh"
	"drover/internal/wakeup"
)

const (
	// A connection is a lasting one from the second look that finds it.
	lookEvery = time.Second
	// lookShare keeps the looks of a node with very many connections to a hundredth of a core.
	lookShare = 100
	// listEvery finds a first client that came just as another connection of the host went.
	listEvery = 10 * time.Second
	// askEvery finds the changes that come with no event, such as a new standby.
	askEvery = 2 * time.Second
	// retellEvery reaches an heir that has restarted.
	retellEvery = 30 * time.Second
	// keepFor is how long a will counts after it was last told.
	keepFor = 4 * retellEvery
	// maxConnections bounds a will, and the burst of resets.
	maxConnections = 4096
)

// rounds is when clients are reset, from the takeover: after the first announcement,
// and further apart than the 500 ms in which Linux answers only one such segment.
var rounds = [...]time.Duration{100 * time.Millisecond, 700 * time.Millisecond, 1600 * time.Millisecond, 4 * time.Second}

// Will is all the lasting connections of one node.
type Will struct {
	From        mesh.ID              `json:"from"`
	Connections []address.Connection `json:"connections"`
}

// Election is what a node knows of the election.
type Election struct {
	Held   []netip.Addr // by this node
	Served []netip.Addr // held, or still draining
	Heirs  []mesh.Member
	Alive  map[mesh.ID]bool
}

// Kernel is a host's TCP.
type Kernel struct {
	Established   func() (count int, ok bool)
	Connections   func(ips []netip.Addr) ([]address.Connection, error)
	ProvokeResets func(netip.Addr, []address.Connection) error
	WatchOpenings func(context.Context, []netip.Addr, chan<- address.Connection) error
}

// Linux is this host's.
var Linux = Kernel{address.Established, address.Connections, address.ProvokeResets, address.WatchOpenings}

// Options are what an Executor needs.
type Options struct {
	Log      *slog.Logger
	Self     mesh.ID
	Kernel   Kernel
	Election func(context.Context) (Election, error)
	Tell     func(context.Context, mesh.Member, Will) error
	// TellOpened takes connections that have just begun to an heir's ReceiveOpened.
	TellOpened func(context.Context, mesh.Member, Will) error
}

// Executor writes this node's will, and carries out those of the others.
type Executor struct {
	opts        Options
	look, watch chan struct{}            // wake the two loops
	view        atomic.Pointer[Election] // as bequeath last got it
	viewed      chan struct{}

	mu    sync.Mutex
	wills map[mesh.ID]*estate
	young map[mesh.ID][]opening // the oldest first
}

// estate is another node's will.
type estate struct {
	told        time.Time
	connections map[netip.Addr][]address.Connection // by floating IP; a reset one is deleted
}

// New returns an Executor that does nothing before Run.
func New(opts Options) *Executor {
	return &Executor{
		opts: opts, look: make(chan struct{}, 1), watch: make(chan struct{}, 1), viewed: make(chan struct{}, 1),
		wills: map[mesh.ID]*estate{}, young: map[mesh.ID][]opening{},
	}
}

// Changed says that an address has moved, or a node has come or gone. It does not block.
func (e *Executor) Changed() {
	wakeup.Raise(e.look)
	wakeup.Raise(e.watch)
}

// Receive takes another node's will in place of its last.
func (e *Executor) Receive(will Will) {
	next := &estate{time.Now(), map[netip.Addr][]address.Connection{}}
	for _, c := range will.Connections[:min(len(will.Connections), maxConnections)] {
		next.connections[c.Server.Addr()] = append(next.connections[c.Server.Addr()], c)
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	maps.DeleteFunc(e.wills, func(_ mesh.ID, old *estate) bool { return time.Since(old.told) > keepFor })
	e.wills[will.From] = next
}

// Run works until ctx ends.
func (e *Executor) Run(ctx context.Context) error {
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() { e.bequeath(ctx) })
	running.Go(func() { e.reportOpenings(ctx) })
	for wakeup.Next(ctx, e.watch) {
		if view, err := e.opts.Election(ctx); err == nil {
			for ip, connections := range e.inherit(view) {
				running.Go(func() { e.reset(ctx, ip, connections) })
			}
		}
	}
	return nil
}

// inherit takes out of the dead nodes' wills what is on this node's addresses.
func (e *Executor) inherit(view Election) map[netip.Addr][]address.Connection {
	e.mu.Lock()
	defer e.mu.Unlock()
	orphans := map[netip.Addr][]address.Connection{}
	for id, will := range e.wills {
		for ip, connections := range will.connections {
			if !view.Alive[id] && time.Since(will.told) <= keepFor && slices.Contains(view.Held, ip) {
				orphans[ip] = append(orphans[ip], connections...)
				delete(will.connections, ip)
			}
		}
	}
	e.inheritYoung(view, orphans)
	return orphans
}

func (e *Executor) reset(ctx context.Context, ip netip.Addr, connections []address.Connection) {
	began := time.Now()
	for _, round := range rounds {
		if !wakeup.Sleep(ctx, time.Until(began.Add(round))) {
			return
		}
		// It fails while the address is not on this host: not yet, or no longer.
		err := e.opts.Kernel.ProvokeResets(ip, connections)
		e.opts.Log.Debug("provoking resets of the clients of a dead node", "ip", ip, "connections", len(connections), "error", err)
	}
}
