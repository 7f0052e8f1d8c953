// Package agent is the store process. It founds or joins the store, runs this
// node's etcd and the gateway, and while that etcd leads, looks after the whole.
//
// It is a few loops, each with one job, that share only values which are
// replaced whole. So a loop that waits for the disk holds up no other.
package agent

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"drover/internal/notice"
	"drover/internal/store/founding"
	"drover/internal/store/gateway"
	"drover/internal/store/lineage"
	"drover/internal/store/member"
	"drover/internal/store/transport"
	"drover/internal/store/wire"
)

// Agent is the state of the store process.
type Agent struct {
	log   *slog.Logger
	dir   string
	began time.Time
	out   chan wire.Message

	transport *transport.Transport
	relay     member.Relay
	upstream  gateway.Upstream
	authority gateway.Authority
	kv        clientv3.KV
	peers     peers
	keyring   keyring

	// own is held while this node's state or etcd is replaced.
	own   sync.Mutex
	state atomic.Pointer[state]
	etcd  atomic.Pointer[member.Member] // nil while none runs

	inputs  atomic.Pointer[wire.Inputs]
	shared  atomic.Pointer[shared]
	seeds   latest[[]string]     // the entries of `nodes` that mean this node
	usage   latest[member.Usage] // of this node's etcd
	waiting latest[string]       // why this node is still blank
	faults  faults

	started  latest[time.Time] // this node's etcd
	progress latest[ofInstance[progress]]
	digest   latest[ofInstance[lineage.Digest]]
	fence    member.Fence
	heldAt   latest[ofInstance[int64]]     // the revision at which the fence began to hold writes
	closing  latest[ofInstance[time.Time]] // until when this node may be preparing the next generation
	setAside atomic.Bool                   // diverged data, since reportDiverged last looked
	routed   latest[founding.Cluster]      // where a.upstream leads, once the keeper has been told of it

	changed notifier // follows a change to any of the above
}

func newAgent(log *slog.Logger, inputs *wire.Inputs) (*Agent, error) {
	a := &Agent{
		log: log, dir: inputs.Dir, began: time.Now(), out: make(chan wire.Message, 64),
		transport: transport.New(inputs.Self.ID, inputs.Ports.Store()),
	}
	a.peers.boot = random()
	a.kv = clientv3.NewKVFromKVClient(pb.NewKVClient(&a.upstream), nil)
	a.relay.Dial = func(ctx context.Context, instance member.Instance) (net.Conn, error) {
		if !a.view().admits(instance, time.Since(a.started.get())) {
			return nil, errors.New("its history is not known to agree with this member's")
		}
		return a.transport.Dial(ctx, instance.Node(), string(instance), transport.HTTP)
	}
	a.shared.Store(&shared{})
	if err := a.setWorld(inputs); err != nil {
		return nil, err
	}
	a.state.Store(loadState(a.dir, inputs.Self.ID))
	a.keyring.load(a.dir)
	a.removeLeftovers()
	return a, nil
}

// run returns when ctx has ended and etcd has stopped, or etcd cannot start.
func (a *Agent) run(ctx context.Context) error {
	// Peers must stay reachable while etcd hands over the lead.
	lasting := context.WithoutCancel(ctx)
	go a.servePeers(lasting)
	go a.serveGateway(lasting)
	go a.exchangeProfiles(lasting)
	go a.report(lasting)
	for _, loop := range []func(context.Context){a.findSeeds, a.follow, a.lead, a.keepUp, a.takeSnapshots, a.watchDisk} {
		go loop(ctx)
	}
	go a.makeDigests(ctx)
	go a.keepFence(ctx)
	go a.reportDiverged(ctx)
	err := a.keepInstance(ctx)
	a.own.Lock() // for good
	if etcd := a.etcd.Load(); etcd != nil && etcd.Leads() {
		a.pauseVoters(lasting)
	}
	a.stopEtcd()
	return err
}

func (a *Agent) setWorld(inputs *wire.Inputs) error {
	addrs := map[string]netip.Addr{inputs.Self.ID: inputs.Self.Addr}
	for _, node := range inputs.Nodes {
		addrs[node.ID] = node.Addr
	}
	if err := a.transport.Update(inputs.Keys, addrs); err != nil {
		return err
	}
	a.inputs.Store(inputs)
	a.changed.notify()
	return nil
}

// node returns what the keeper knows about a node; its name is its ID if nothing.
func (a *Agent) node(id string) wire.Node {
	nodes := a.inputs.Load().Nodes
	if i := slices.IndexFunc(nodes, func(n wire.Node) bool { return n.ID == id }); i >= 0 {
		return nodes[i]
	}
	return wire.Node{ID: id, Name: id}
}

func (a *Agent) event(kind notice.Kind, subject, format string, args ...any) {
	a.out <- wire.Message{Event: &notice.Event{Kind: kind, Subject: subject, Message: fmt.Sprintf(format, args...)}}
}

// enterRunFolder makes the relay's folder the working folder, which keeps the
// paths of its sockets short.
func (a *Agent) enterRunFolder() error {
	run := filepath.Join(a.dir, "run")
	if err := os.MkdirAll(run, 0o700); err != nil {
		return err
	}
	return os.Chdir(run)
}
