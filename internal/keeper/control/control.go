// Package control is the keeper's end of the control plane. It feeds the store
// process, connects it to the node's revisions, keeps the cluster's records on
// disk, and serves the commands that change them.
//
// The keeper never waits for it: of its methods, only those that take a context
// wait for the store, the disk or the network.
package control

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"net/netip"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"drover/internal/api"
	"drover/internal/config"
	"drover/internal/disk"
	"drover/internal/keeper/revisions"
	"drover/internal/mesh"
	"drover/internal/notice"
	"drover/internal/store"
	"drover/internal/store/seal"
	"drover/internal/store/wire"
	"drover/internal/wakeup"
)

// Mesh is the nodes as gossip knows them.
type Mesh interface {
	Self() mesh.Member
	Members() []mesh.Member
	HasClone() bool
	Forget(mesh.ID)
}

// Options configure a Control. The callbacks are called only while Run runs.
type Options struct {
	Log     *slog.Logger
	DataDir string
	Origin  revisions.Origin
	Keys    *mesh.Keys
	Mesh    Mesh
	Host    revisions.Host
	Peers   revisions.Peers
	Drained bool
	// Recorded puts changed Records into effect.
	Recorded func(context.Context)
	// Changed follows any change of Standing. It must not block.
	Changed func()
	// Reported follows any change of Leads or Voters. It must not block.
	Reported func()
	Event    notice.Recorder
}

// Control is one node's control plane.
type Control struct {
	opts         Options
	store        *store.Store
	writer       recordStore // the same
	revisions    *revisions.Revisions
	wakeRecorder chan struct{}

	mu       sync.Mutex // never held across I/O or a callback
	records  wire.Records
	recorded int64  // the index of the records in effect
	unsaved  string // why they could not be written
	drained  bool
}

// New makes a Control that has the records which the node had last.
func New(opts Options) (*Control, error) {
	c := &Control{opts: opts, drained: opts.Drained, wakeRecorder: make(chan struct{}, 1)}
	var err error
	if c.records.Values, err = loadRecords(opts.DataDir); errors.Is(err, disk.ErrNewer) {
		return nil, err
	} else if err != nil {
		opts.Log.Warn("starting without the cluster's records, until the store sends them", "error", err)
	}
	c.store = store.New(store.Options{
		Log: opts.Log, Event: opts.Event,
		Changed: func() {
			c.revisions.Wake()
			opts.Reported()
		},
		Head:    func(head api.Revision) { c.revisions.Announce(head) },
		Records: c.receive,
	}, wire.Inputs{})
	c.writer = c.store
	c.revisions = revisions.New(revisions.Options{
		Log: opts.Log, DataDir: opts.DataDir, Origin: opts.Origin, Store: c.store, Host: opts.Host, Peers: opts.Peers,
		Now: time.Now, Changed: func() { c.update(func() {}) }, Event: opts.Event,
	})
	c.store.Update(c.inputs())
	return c, nil
}

// Revisions is the node's config.
func (c *Control) Revisions() *revisions.Revisions { return c.revisions }

// Run runs the control plane until ctx ends, and returns when the store process has.
func (c *Control) Run(ctx context.Context) error {
	go c.followRecords(ctx)
	go c.refreshWorld(ctx)
	c.store.Run(ctx)
	return nil
}

// refreshWorld tells the store of what only time changes, such as the end of a clone.
func (c *Control) refreshWorld(ctx context.Context) {
	for wakeup.Sleep(ctx, retryEvery) {
		c.mu.Lock()
		c.store.Update(c.inputs())
		c.mu.Unlock()
	}
}

// Suspend stops the store process and holds off every change while during runs.
func (c *Control) Suspend(ctx context.Context, during func(revisions.Handoff) error) error {
	return c.revisions.Suspend(func(h revisions.Handoff) error {
		return c.store.Without(ctx, func() error { return during(h) })
	})
}

// MembersChanged must follow every change of the mesh.
func (c *Control) MembersChanged() {
	c.update(func() {})
	c.revisions.MembersChanged()
	wakeup.Raise(c.wakeRecorder)
}

// update makes a change under the lock, and tells the store.
func (c *Control) update(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
	c.store.Update(c.inputs())
	c.opts.Changed()
}

func (c *Control) inputs() wire.Inputs {
	node := func(m mesh.Member) wire.Node {
		return wire.Node{ID: m.ID.String(), Name: m.Name, Addr: m.Addr, Labels: m.Labels, Up: m.Alive}
	}
	running, origin := c.revisions.Running()
	running.Index = c.recorded
	cfg := origin.Config
	inputs := wire.Inputs{
		Dir: filepath.Join(c.opts.DataDir, "store"), Ports: cfg.Ports, Founders: cfg.Nodes, Settings: cfg.Store,
		Self: node(c.opts.Mesh.Self()), Disputed: c.opts.Mesh.HasClone(),
		Running: running, Drained: c.drained,
	}
	var addrs []netip.Addr
	for _, member := range c.opts.Mesh.Members() {
		inputs.Nodes = append(inputs.Nodes, node(member))
		addrs = append(addrs, member.Addr)
	}
	inputs.GatewayFronts = cfg.GatewayFronts(addrs)
	keys := c.opts.Keys.DeriveAll("store")
	if name := origin.FormerName(); name != "" { // keys derive from the name too, so a new name is a rotation
		if former, err := mesh.DeriveKeys(name, origin.Secrets...); err == nil {
			keys = append(keys, former.DeriveAll("store")...)
		}
	}
	for _, key := range keys {
		inputs.Keys = append(inputs.Keys, seal.Key(key))
	}
	return inputs
}

// Goroutines counts those of the store process.
func (c *Control) Goroutines(ctx context.Context) (int, error) { return c.store.Goroutines(ctx) }

// Standing is what a node runs, and how it stands with the store.
type Standing struct {
	Config   *config.Config
	Digest   string
	Quorum   bool
	Heard    bool // the records are from the store, and not only from the disk
	Era      string
	Restored bool     // the store is not in its first generation
	InTouch  []string // the IDs of the nodes whose store process answers
}

// Standing returns the present one.
func (c *Control) Standing() Standing {
	report, origin := c.store.Report(), c.revisions.Origin()
	c.mu.Lock()
	defer c.mu.Unlock()
	return Standing{
		Config: origin.Config, Digest: origin.Digest, Quorum: report.Store.Quorum, Heard: c.records.Index > 0,
		Era: wire.Era(report.Store.ID, report.Store.Generation), Restored: report.Store.Generation > 1, InTouch: report.InTouch,
	}
}

// Describe adds the store and the revision to a status that has its nodes.
func (c *Control) Describe(status *api.Status) {
	var down []string
	for _, node := range status.Nodes {
		if node.State == api.NodeDown {
			down = append(down, node.ID)
		}
	}
	report := c.store.ReportWithout(down)
	status.Store, status.Revision = report.Store, c.revisions.Number()
	for i, node := range status.Nodes {
		if role, ok := report.Roles[node.ID]; ok {
			status.Nodes[i].Store = role
		}
	}
	status.Warnings = append(status.Warnings, report.Warnings...)
}

// Voters lists the store's voters.
func (c *Control) Voters() []wire.Voter { return c.store.Report().Voters }

// Leads reports whether this node is the store's leader.
func (c *Control) Leads() bool { return c.store.Report().Leads }

// Forgotten lists the IDs that `drover forget` has named.
func (c *Control) Forgotten() []string { return slices.Collect(maps.Keys(forgotten.All(c))) }

// SetDrained says whether this node is to pass on the store's only vote.
func (c *Control) SetDrained(drained bool) { c.update(func() { c.drained = drained }) }

// HasDecisiveVote reports whether this node is one of too few voters for the store to spare any.
func (c *Control) HasDecisiveVote() bool {
	voters, self := c.Voters(), c.opts.Mesh.Self().ID.String()
	return len(voters) <= 2 && slices.ContainsFunc(voters, func(v wire.Voter) bool { return v.ID == self })
}

// Space says how full this node's copy of the store is.
func (c *Control) Space() api.StoreSpace { return c.store.Report().Space }

// Warnings lists what is amiss with this node's own config.
func (c *Control) Warnings() notice.Warnings {
	warnings := c.revisions.Warnings()
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.unsaved != "" {
		warnings.Add(notice.ConfigNotSaved,
			"cannot write %s, so a restart would begin with older settings: %s", recordsFile, c.unsaved)
	}
	return warnings
}
