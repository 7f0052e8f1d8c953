package floating

import (
	"context"
	"fmt"
	"log/slog"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"drover/internal/address"
	"drover/internal/config"
	"drover/internal/election"
	"drover/internal/keeper/workers"
	"drover/internal/lease"
	"drover/internal/mesh"
	"drover/internal/netfilter"
	"drover/internal/notice"
)

const oneAddress = "addresses: {front: 198.51.100.100}\n"

// cluster is real loops, with a model of the network, the kernel and the worker.
type cluster struct {
	t     *testing.T
	nodes []*node
	mu    sync.Mutex // guards the nodes' models
	// uptime is the clock of the leases. It stands still unless a test moves it.
	uptime atomic.Int64
}

// node is one loop, and every part that it needs.
type node struct {
	*Loop
	c      *cluster
	member mesh.Member
	inbox  *Inbox
	stop   func()

	arrived []datagram
	silent  bool // it sends nothing
	plan    address.Plan
	state   address.State // of every address, but for what follows from the plan
	health  workers.Health
	rule    bool // a NAT rule takes the clients, which it finds only once it suspects one
	suspect bool
	held    []netip.Addr
	events  []string
}

type datagram struct {
	data []byte
	from netip.Addr
}

func (c *cluster) parse(text string) *config.Config {
	c.t.Helper()
	const head = "cluster: test\nsecret_file: secret\nnodes: %d\nelection: {heartbeat: 50ms, down_after: 1s}\n"
	cfg, err := config.Parse(config.Bundle{Name: "drover.yaml", Main: fmt.Appendf(nil, head+"%s", len(c.nodes), text)}, c.t.TempDir())
	if err != nil {
		c.t.Fatal(err)
	}
	return cfg
}

// start returns a cluster in which all know the first address's holder.
func start(t *testing.T, size int, text string) *cluster {
	c := launch(t, size, text)
	c.holder()
	return c
}

func launch(t *testing.T, size int, text string) *cluster {
	t.Parallel()
	c := &cluster{t: t}
	for i := 1; i <= size; i++ {
		member := mesh.Member{ID: mesh.ID(i), Name: fmt.Sprint("n", i), Addr: netip.AddrFrom4([4]byte{198, 51, 100, byte(i)}), Alive: true}
		inbox, err := NewInbox()
		if err != nil {
			t.Fatal(err)
		}
		c.nodes = append(c.nodes, &node{c: c, member: member, inbox: inbox, health: workers.Health{Checked: true}})
	}
	for _, n := range c.nodes {
		n.run(c.parse(text), nil)
	}
	return c
}

func (n *node) run(cfg *config.Config, from *Handoff) {
	loop := newLoop(Options{
		Log: slog.New(slog.DiscardHandler), Config: cfg, Keys: [][]byte{[]byte("key")}, Mesh: n, Workers: n, Inbox: n.inbox, From: from,
		Clock: func() lease.Instant { return lease.Instant(n.c.uptime.Load()) },
		Event: func(kind notice.Kind, _, message string) {
			n.change(func() { n.events = append(n.events, kind.String()+": "+message) })
		},
	}, n, n)
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { _ = loop.Run(ctx) })
	n.Loop, n.stop = loop, func() {
		cancel()
		running.Wait()
	}
	n.c.t.Cleanup(n.stop)
}

// change alters the node's models, and tells its loop.
func (n *node) change(f func()) {
	n.c.mu.Lock()
	defer n.c.mu.Unlock()
	f()
	n.inbox.Poke()
}

func look[T any](n *node, f func() T) T {
	n.c.mu.Lock()
	defer n.c.mu.Unlock()
	return f()
}

func (c *cluster) eventually(what string, holds func() bool) {
	c.t.Helper()
	for end := time.Now().Add(time.Minute); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(end) {
			for _, n := range c.nodes {
				c.t.Log(n.member.Name, look(n, func() string { return strings.Join(n.events, "\n") }))
			}
			c.t.Fatal("waited in vain for", what)
		}
	}
}

func (c *cluster) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

// want is what the kernel was last asked for the first address.
func (n *node) want() address.Want {
	return look(n, func() address.Want { return append(slices.Clone(n.plan.Wants), address.Want{})[0] })
}

func (n *node) seen() Snapshot {
	n.c.t.Helper()
	s, err := n.Snapshot(n.c.t.Context())
	n.c.must(err)
	return s
}

// holder waits until one of the nodes, by default of all, holds the first address and has the rest as standbys.
func (c *cluster) holder(among ...*node) (holder *node) {
	c.t.Helper()
	standbys := 0
	if among == nil {
		among, standbys = c.nodes, len(c.nodes)-1
	}
	c.eventually("a holder", func() bool {
		holders := slices.DeleteFunc(slices.Clone(among), func(n *node) bool { return n.want().Mode != address.Held })
		if len(holders) != 1 {
			return false
		}
		holder = holders[0]
		running := 0
		c.must(holder.do(c.t.Context(), func() {
			running = len(slices.DeleteFunc(holder.engine.Peers(), func(p election.Peer) bool { return !p.HearsMe || p.Phase != election.Running }))
		}))
		return running >= standbys
	})
	return holder
}

func (c *cluster) except(not *node) []*node {
	return slices.DeleteFunc(slices.Clone(c.nodes), func(n *node) bool { return n == not })
}

func (n *node) awaitEvent(text string) {
	n.c.t.Helper()
	n.c.eventually(fmt.Sprintf("%s to tell of %q", n.member.Name, text), func() bool {
		return look(n, func() bool { return strings.Contains(strings.Join(n.events, "\n"), text) })
	})
}

func (n *node) awaitWarning(code notice.Code, text string) {
	n.c.t.Helper()
	n.c.eventually(fmt.Sprintf("%s to warn of %s with %q", n.member.Name, code, text), func() bool {
		return strings.Contains(strings.Join(n.seen().Warnings.Messages(code), "\n"), text)
	})
}

// The mesh.

func (n *node) Self() mesh.Member { return n.member }

func (n *node) Members() (members []mesh.Member) {
	for _, other := range n.c.nodes {
		members = append(members, other.member)
	}
	return members
}

func (n *node) Seeds() []netip.Addr                 { return nil }
func (n *node) Observe(mesh.ID, string, netip.Addr) {}
func (n *node) Send(netip.Addr, []byte)             {}

// The heartbeat port.

func (n *node) send(data []byte, to netip.Addr) {
	n.c.mu.Lock()
	defer n.c.mu.Unlock()
	for _, other := range n.c.nodes {
		if other.member.Addr == to && !n.silent {
			other.arrived = append(other.arrived, datagram{data, n.member.Addr})
			other.inbox.sleeper.Wake()
		}
	}
}

func (n *node) receive([]byte) ([]byte, netip.Addr, time.Time) {
	n.c.mu.Lock()
	defer n.c.mu.Unlock()
	var first datagram
	if len(n.arrived) > 0 {
		first, n.arrived = n.arrived[0], n.arrived[1:]
	}
	return first.data, first.from, time.Time{}
}

func (n *node) batch() bool { return false }
func (n *node) close()      {}

// The kernel, which does at once what it is asked.

func (n *node) Set(_ time.Time, p address.Plan) { n.change(func() { n.plan = p }) }

func (n *node) Report() address.Report {
	return look(n, func() address.Report {
		states := map[string]address.State{}
		for _, want := range n.plan.Wants {
			state := n.state
			state.Interface, state.Applied, state.Drained = "eth0", want.Stage, want.Mode == address.Draining && state.Connections == 0
			if want.Probe && state.Problem == "" && state.Survey.Use == election.Unasked {
				state.Survey.Use = election.Free
			}
			if want.Solicit && state.Problem == "" {
				state.Survey.Frame, state.Survey.IP = time.Now(), time.Now()
				time.AfterFunc(10*time.Millisecond, n.inbox.Poke)
			}
			states[want.Name] = state
		}
		return address.Report{States: states, Serial: n.plan.Serial}
	})
}

func (n *node) Start()                              {}
func (n *node) Stop()                               {}
func (n *node) Extend(map[uint64]lease.End)         {}
func (n *node) Vouch(time.Time)                     {}
func (n *node) Bequeath(time.Duration) (int, error) { return -1, nil }

func (n *node) Close() error {
	n.Set(time.Time{}, address.Plan{})
	return nil
}

// The worker.

func (n *node) Health(config.Address) workers.Health {
	return look(n, func() workers.Health {
		health := n.health
		health.Captured = n.rule && (n.suspect || health.Misrouted != "")
		return health
	})
}

func (n *node) SuspectNAT(suspect bool) {
	if suspect != look(n, func() bool { return n.suspect }) {
		n.change(func() { n.suspect = suspect })
	}
}

func (n *node) SetHeld(ips []netip.Addr) {
	n.c.mu.Lock()
	defer n.c.mu.Unlock()
	n.held = ips
}

func (n *node) Shares() []netfilter.Share { return nil }
func (n *node) Glance(time.Time)          {}
func (n *node) Cut([]netip.Addr)          {}
