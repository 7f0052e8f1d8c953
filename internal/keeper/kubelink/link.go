// Package kubelink is the keeper's end of Kubernetes. It runs the process that
// watches the API, stores what that proposes, and has the node serve what is
// stored.
package kubelink

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"drover/internal/child"
	"drover/internal/config"
	"drover/internal/keeper/control"
	"drover/internal/kube/addons"
	"drover/internal/kube/agent"
	"drover/internal/kube/enrol"
	"drover/internal/kube/lb"
	"drover/internal/notice"
	"drover/internal/wakeup"
)

const (
	states    = control.Table[lb.State]("kubernetes/")
	stateName = "state"

	// An address is shown on its Service once it is held, so that is looked for often.
	tick, eagerTick = 2 * time.Second, 200 * time.Millisecond
	callTimeout     = 5 * time.Second
)

// Options configure an Integration.
type Options struct {
	Stderr  io.Writer // for the process
	Args    []string  // flags for the process
	Control *control.Control
	Confine func() child.Confinement
	Node    string
	NoExec  bool
	// Config returns the one that the node runs, as it was written.
	Config func() (cfg *config.Config, digest string)
	// Cluster leaves out Quorum. It also returns the node's own address.
	Cluster func(context.Context) (agent.Cluster, netip.Addr, error)
	// Down lists the addresses of the nodes that the election does not hear.
	Down func(context.Context) []netip.Addr
	// Serve puts a snapshot into effect.
	Serve func(context.Context, lb.Snapshot) error
	Event notice.Recorder
}

// Integration is one node's part in serving Kubernetes.
type Integration struct {
	opts    Options
	changed chan struct{} // the config or the records
	ordered chan struct{} // order
	child   *child.Supervisor[agent.Message]
	refused atomic.Bool // by the API, since the credentials were last looked at
	dead    atomic.Pointer[[]netip.Addr]

	calling sync.Mutex // held across a call, and guards their count
	calls   int64
	replied chan struct{}

	mu          sync.Mutex  // guards the rest
	order       agent.Order // empty without the key kubernetes; its parts are replaced, never changed
	credentials *agent.Credentials
	call        *agent.Call // that awaits its reply
	reply       agent.Reply
	report      agent.Report
	crash       string // why the process last ended, until the next one reports
	refusal     string // why the last proposal was not stored
}

// New makes an Integration. Nothing runs yet.
func New(opts Options) *Integration {
	l := &Integration{opts: opts, changed: make(chan struct{}, 1), ordered: make(chan struct{}, 1), replied: make(chan struct{}, 1)}
	l.child = l.newSupervisor()
	return l
}

// Saved is the snapshot that a node starts on.
func Saved(dataDir string) lb.Snapshot {
	return states.Saved(dataDir, stateName).On(netip.Addr{}, new(routes).to)
}

// Changed must follow a change of the config or the records. It does not block.
func (l *Integration) Changed() { wakeup.Raise(l.changed) }

// Run works until ctx ends. The node already serves the snapshot.
func (l *Integration) Run(ctx context.Context, serving lb.Snapshot) error {
	var supervisor sync.WaitGroup
	defer supervisor.Wait()
	supervisor.Go(func() { l.child.Run(ctx) })
	supervisor.Go(func() { l.watchMachines(ctx) })
	f := follower{Integration: l, state: serving.State, serving: serving, stopRenewing: func() {}}
	for ctx.Err() == nil {
		wakeup.Wait(ctx, l.changed, f.follow(ctx))
	}
	return nil
}

// follower is the state of Run.
type follower struct {
	*Integration
	state   lb.State
	serving lb.Snapshot
	routes  routes

	setup        agent.Setup
	stopRenewing context.CancelFunc // the credentials for that setup
}

// configure takes up another config.
func (f *follower) configure(ctx context.Context, cfg *config.Config, digest string) {
	f.stopRenewing()
	f.setup = agent.Setup{Node: f.opts.Node, Digest: digest}
	if cfg.Kubernetes != nil {
		f.setup.Rules = lb.RulesOf(cfg)
		f.setup.Enrol = enrol.SetupOf(cfg)
		f.setup.Stubs = addons.StubsOf(cfg)
		ctx, f.stopRenewing = context.WithCancel(ctx)
		go f.renewCredentials(ctx, cfg.Kubernetes, digest)
	}
}

// follow serves the stored State and passes news on to the process. It returns
// when to look again.
func (f *follower) follow(ctx context.Context) time.Duration {
	cfg, digest := f.opts.Config()
	if digest != f.setup.Digest {
		f.configure(ctx, cfg, digest)
	}
	if cfg.Kubernetes == nil {
		f.give(agent.Order{})
		return time.Hour
	}
	cluster, own, err := f.opts.Cluster(ctx)
	if err != nil {
		return tick
	}
	// A store that is new or restored may lack the record. That ends no Service.
	stored := states.All(f.opts.Control)[stateName]
	if stored.Serial != 0 {
		if stored.Stamp != f.state.Stamp {
			f.routes.forget() // a new pod may have a new route
		}
		f.state = stored
	}
	if next := f.state.Without(f.deadMachines()).On(own, f.routes.to).Opened(cluster.SealKeys, f.serving); !reflect.DeepEqual(next, f.serving) {
		if err := f.opts.Serve(ctx, next); err != nil {
			return tick
		}
		f.serving = next
	}
	cluster.Quorum = f.opts.Control.Standing().Quorum
	f.give(agent.Order{Setup: new(f.setup), State: &stored, Cluster: &cluster})
	if f.state.AwaitsHolder(cluster.Held) {
		return eagerTick
	}
	return tick
}

func (l *Integration) give(order agent.Order) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.order = order
	if order.Setup == nil {
		l.crash = ""
	}
	l.child.Want(order.Setup != nil)
	wakeup.Raise(l.ordered)
}

// store writes a proposal, unless another node has written meanwhile.
func (l *Integration) store(ctx context.Context, p agent.Proposal) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	last, read, err := states.Fetch(ctx, l.opts.Control, stateName)
	switch {
	case err != nil, last.Stamp != p.Last:
	case read.Head.Digest != p.Digest:
		err = errors.New("this node does not run the cluster's revision")
	default:
		if err = states.Put(ctx, l.opts.Control, stateName, p.Next, &read.Version); err == nil {
			for _, e := range lb.Events(last.Content, p.Next.Content) {
				l.opts.Event(e.Kind, e.Subject, e.Message)
			}
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.refusal = ""
	if err != nil && !errors.Is(err, control.ErrStale) {
		l.refusal = fmt.Sprint(err)
	}
}
