// Package control is the keeper's end of the control plane. It feeds the store
// process, decides which config the node runs, keeps that and the cluster's
// records on disk, and serves the commands that change them.
//
// The keeper never waits for it: of its methods, only those that take a context
// wait for the store, the disk or the network.
package control

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"path/filepath"
	"sync"

	"drover/internal/api"
	"drover/internal/config"
	"drover/internal/mesh"
	"drover/internal/store"
	"drover/internal/store/revision"
	"drover/internal/store/seal"
	"drover/internal/store/wire"
)

// Options configure a Control. The callbacks are called only while Run runs.
type Options struct {
	Log     *slog.Logger
	DataDir string
	Origin  Origin
	Keys    *mesh.Keys
	Mesh    *mesh.Mesh
	// Configure puts a config into effect, or fails and leaves the old one.
	Configure func(context.Context, *config.Config, config.Bundle) error
	// Impaired says which part of that config the node fails to serve, if any.
	Impaired func() string
	// Rekeyed follows a change of Keys.
	Rekeyed func(context.Context) error
	// Recorded puts changed Records into effect. It may be nil.
	Recorded func(context.Context)
	// Changed follows any change of Standing. It must not block.
	Changed func()
	// Foresee says what a config would do to the services, with these labels by node ID.
	Foresee func(context.Context, *config.Config, map[string]config.Labels) ([]string, error)
	Event   func(kind, subject, message string)
}

// Control is one node's control plane.
type Control struct {
	opts                     Options
	store                    *store.Store
	wakeConfig, wakeRecorder chan struct{}

	// changing is held while the config that runs is replaced. Take it before mu.
	changing sync.Mutex

	mu       sync.Mutex // never held across I/O or a callback
	origin   Origin
	head     *wire.Revision // nil until the store has been heard
	offer    *config.Bundle // reloaded, and yet to be proposed
	cannot   string         // why the node does not run head
	impaired string
	records  wire.Records
	recorded int64             // the index of the records in effect
	unsaved  map[string]string // why a file could not be written, by its name
}

// New makes a Control that has the records which the node had last.
func New(opts Options) (*Control, error) {
	c := &Control{
		opts: opts, origin: opts.Origin, unsaved: map[string]string{},
		wakeConfig: make(chan struct{}, 1), wakeRecorder: make(chan struct{}, 1),
	}
	if err := c.loadRecords(); err != nil {
		return nil, err
	}
	c.store = store.New(store.Options{
		Log: opts.Log, Event: opts.Event,
		Changed: func() { wake(c.wakeConfig) },
		Head: func(head wire.Revision) {
			c.update(func() { c.head = &head })
			wake(c.wakeConfig)
		},
		Records: func(records wire.Records) {
			c.update(func() { c.records = records })
			wake(c.wakeRecorder)
		},
	}, c.world())
	return c, nil
}

// Run runs the control plane until ctx ends, and returns when the store process has.
func (c *Control) Run(ctx context.Context) error {
	go c.followConfig(ctx)
	go c.followRecords(ctx)
	c.store.Run(ctx)
	return nil
}

// Suspend stops the store process and holds off every change while during runs.
// That gets what Resume needs in the next keeper.
func (c *Control) Suspend(ctx context.Context, during func(secrets [][]byte, state revision.State) error) error {
	c.changing.Lock()
	defer c.changing.Unlock()
	now := c.current()
	return c.store.Without(ctx, func() error { return during(now.Secrets, now.state) })
}

// MembersChanged must follow every change of the mesh.
func (c *Control) MembersChanged() {
	c.update(func() {})
	wake(c.wakeRecorder)
}

// update makes a change under the lock, and tells the store.
func (c *Control) update(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
	c.store.Update(c.world())
	c.opts.Changed()
}

func (c *Control) current() Origin {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.origin
}

func (c *Control) world() wire.World {
	node := func(m mesh.Member) wire.Node {
		return wire.Node{ID: m.ID.String(), Name: m.Name, Addr: m.Addr, Labels: m.Labels, Up: m.Alive}
	}
	cfg, state := c.origin.Config, c.origin.state
	world := wire.World{
		Dir: filepath.Join(c.opts.DataDir, "store"), Ports: cfg.Ports, Founders: cfg.Nodes, Settings: cfg.Store,
		Self: node(c.opts.Mesh.Self()), Disputed: c.opts.Mesh.HasClone(),
		Running: wire.Running{Revision: state.Cluster.Number, Error: cmp.Or(c.cannot, c.impaired), Index: c.recorded},
	}
	if state.Local && !state.Pending {
		world.Running.Error = "it runs a local config; `drover apply` on that node ends this"
	}
	for _, member := range c.opts.Mesh.Members() {
		world.Nodes = append(world.Nodes, node(member))
	}
	for _, key := range c.opts.Keys.DeriveAll("store") {
		world.Keys = append(world.Keys, seal.Key(key))
	}
	return world
}

// Revision is the number of the last revision that the node has heard of.
func (c *Control) Revision() int64 { return c.current().state.Cluster.Number }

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
	report := c.store.Report()
	c.mu.Lock()
	defer c.mu.Unlock()
	return Standing{
		Config: c.origin.Config, Digest: c.origin.digest, Quorum: report.Store.Quorum, Heard: c.records.Index > 0,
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
	status.Store, status.Revision = report.Store, c.Revision()
	for i, node := range status.Nodes {
		if role, ok := report.Roles[node.ID]; ok {
			status.Nodes[i].Store = role
		}
	}
	status.Warnings = append(status.Warnings, report.Warnings...)
}

// Voters lists the store's voters.
func (c *Control) Voters() []wire.Voter { return c.store.Report().Voters }

// Space says how full this node's copy of the store is.
func (c *Control) Space() api.StoreSpace { return c.store.Report().Space }

// Warnings lists what is amiss with this node's own config.
func (c *Control) Warnings() (warnings []api.Warning) {
	quorum := c.store.Report().Store.Quorum
	c.mu.Lock()
	defer c.mu.Unlock()
	warn := func(code, format string, args ...any) {
		warnings = append(warnings, api.Warning{Code: code, Message: fmt.Sprintf(format, args...)})
	}
	switch state := c.origin.state; {
	case c.cannot != "":
		warn("config-behind", "cannot run revision %d, and the config before it runs on: %s", state.Cluster.Number, c.cannot)
	case state.Cluster.Number == 0 || (state.Pending && quorum):
	case state.Pending:
		warn("config-local", "runs its changed files, which become a revision if the store returns without a newer one")
	case state.Local:
		warn("config-local", "runs a config of its own until the next revision; `drover apply` makes one once the store has a quorum")
	case state.Drifted() && state.Seen.All != unscaled(c.origin.Bundle):
		warn("config-drift", "%s differs from revision %d, which runs instead; `drover config` prints that", c.origin.path, state.Cluster.Number)
	}
	if c.origin.refusal != "" {
		warn("config-refused", "the last reload was refused, and the config before it runs on: %s", c.origin.refusal)
	}
	for _, file := range []string{cacheFile, recordsFile} {
		if why := c.unsaved[file]; why != "" {
			warn("config-not-saved", "cannot write %s, so a restart would begin with older settings: %s", file, why)
		}
	}
	return warnings
}

// saved notes how writing a file went.
func (c *Control) saved(file string, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if delete(c.unsaved, file); err != nil {
		c.unsaved[file] = err.Error()
	}
}

func wake(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
