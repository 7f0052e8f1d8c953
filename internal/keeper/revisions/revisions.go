// Package revisions keeps a node on the cluster's current config, and makes the next.
//
// A change goes one way: package revision chooses its files, every live node is asked
// whether it could run it, the store accepts it, and only then does any node run it.
// Without a quorum the node runs a change alone, and publishes it later.
package revisions

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"drover/internal/api"
	"drover/internal/config"
	"drover/internal/mesh"
	"drover/internal/notice"
	"drover/internal/store/revision"
	"drover/internal/store/wire"
	"drover/internal/wakeup"
)

// Store is the cluster's list of revisions.
type Store interface {
	Report() wire.Report
	Revision(ctx context.Context, number int64) (wire.Revision, error)
	Revisions(context.Context) ([]api.Revision, error)
	Propose(context.Context, wire.Proposal) (wire.Proposed, error)
	Await(context.Context, wire.Goal) ([]api.Lag, error)
}

// Host is the rest of this node.
type Host interface {
	// Try says what would come of a config, and changes nothing.
	Try(*config.Config) Verdict
	// Configure puts a config into effect, or fails and leaves the old one.
	Configure(context.Context, *config.Config, config.Bundle) error
	// Broken says what the last Configure asked for that still does not work.
	Broken() string
	// Rekey installs secrets, the one to use first.
	Rekey(ctx context.Context, secrets [][]byte) error
	// Foresee says what a config would do to the services, with these labels by node ID.
	Foresee(context.Context, *config.Config, map[string]config.Labels) ([]string, error)
	// Services says how the services are doing.
	Services(context.Context) ([]api.Service, error)
}

// Peers are the other nodes. Asking them needs no quorum.
type Peers interface {
	Members() []mesh.Member
	// Up names the nodes that `status` shows as up. Gossip is slower to give one up.
	Up(context.Context) []string
	// Addresses lists the floating addresses, with their holders.
	Addresses(context.Context) []api.Address
	// Newer returns the newest revision that a live node has, if it is after a position.
	Newer(context.Context, revision.Position) (Head, bool)
	// Prepare has every other live node's answer to Revisions.Prepare.
	Prepare(context.Context, config.Bundle) []Verdict
	// Failures lists the live nodes, this one too, on which the current revision has failed.
	Failures(context.Context) []api.Lag
}

// Options configure Revisions.
type Options struct {
	Log     *slog.Logger
	DataDir string
	Origin  Origin
	Store   Store
	Host    Host
	Peers   Peers
	Now     func() time.Time
	// Changed follows any change of Origin or Running. It must not block.
	Changed func()
	Event   notice.Recorder
}

// Revisions is one node's config, and the way to change it.
type Revisions struct {
	opts Options
	wake chan struct{}

	// changing is held while the config is chosen or replaced. It guards what follows.
	changing sync.Mutex
	files    watcher
	retryAt  time.Time // of what has failed
	retries  int
	emptyAt  time.Time // since when the store is known to have no revision

	saving sync.Mutex
	saved  int // the serial of what is on the disk

	mu sync.Mutex // never held across I/O or a callback
	standing
}

// standing is all that is read without waiting for a change to end.
type standing struct {
	origin Origin
	serial int          // rises with every change of origin
	latest api.Revision // the newest heard of, which the node may be unable to run
	// unchecked says that the store may have another revision than latest.
	unchecked bool
	askAt     time.Time // when the peers are next asked, if there is no quorum

	cannot  string // why the node does not run latest
	broken  string // see Host.Broken
	stuck   string // why a pending change does not become a revision
	unsaved string // why origin is not on the disk
}

// New makes Revisions for a node that runs opts.Origin.
func New(opts Options) *Revisions {
	r := &Revisions{opts: opts, wake: make(chan struct{}, 1)}
	r.standing = standing{origin: opts.Origin, serial: 1, latest: opts.Origin.state.Cluster, unchecked: true}
	return r
}

func (r *Revisions) now() standing {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.standing
}

// update makes a change under the lock, and tells the keeper.
func (r *Revisions) update(change func()) {
	r.mu.Lock()
	change()
	r.mu.Unlock()
	r.opts.Changed()
}

// remember is update for a change of origin, which is to be saved.
func (r *Revisions) remember(change func(*Origin)) {
	r.update(func() {
		change(&r.origin)
		r.serial++
	})
	r.Wake()
}

// Origin is the config that the node runs.
func (r *Revisions) Origin() Origin { return r.now().origin }

// Number is that of the last revision that the node has heard of.
func (r *Revisions) Number() int64 { return r.now().latest.Number }

// Running is what the node tells the others of its config, and that config.
func (r *Revisions) Running() (wire.Running, Origin) {
	now := r.now()
	running := wire.Running{Revision: now.latest.Number, Error: cmp.Or(now.cannot, now.broken)}
	if now.origin.onTrial() {
		running.Error = fmt.Sprintf("it runs a local config; `drover rollback %d` on that node ends this", now.latest.Number)
	}
	return running, now.origin
}

// Announce takes the store's word that a revision is current.
func (r *Revisions) Announce(head api.Revision) {
	r.mu.Lock()
	r.unchecked = r.unchecked || !head.Is(r.latest)
	r.mu.Unlock()
	r.Wake()
}

// MembersChanged must follow every change of the mesh.
func (r *Revisions) MembersChanged() {
	r.mu.Lock()
	if soon := r.opts.Now().Add(askAfterChange); soon.Before(r.askAt) {
		r.askAt = soon
	}
	r.mu.Unlock()
	r.Wake()
}

// Wake must follow every change of the store's report.
func (r *Revisions) Wake() {
	wakeup.Raise(r.wake)
}

// Suspend holds off every change while during runs.
func (r *Revisions) Suspend(during func(Handoff) error) error {
	r.changing.Lock()
	defer r.changing.Unlock()
	return during(r.Origin().handoff())
}
