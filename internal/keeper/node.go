// Package keeper is `drover run`: it starts the parts and its children, connects
// them, and answers the control API.
package keeper

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"runtime/debug"
	"strings"
	"sync"
	"syscall"

	"drover/internal/balancer"
	"drover/internal/config"
	"drover/internal/keeper/control"
	"drover/internal/keeper/doctor"
	"drover/internal/keeper/floating"
	"drover/internal/keeper/jobs"
	"drover/internal/keeper/journal"
	"drover/internal/keeper/kubelink"
	"drover/internal/keeper/leases"
	"drover/internal/keeper/orphans"
	"drover/internal/keeper/privileged"
	"drover/internal/keeper/services"
	"drover/internal/keeper/workers"
	"drover/internal/mesh"
	"drover/internal/netfilter"
	"drover/internal/notice"
	"drover/internal/runner/guard"
	"drover/internal/version"
	"drover/internal/wakeup"
	"drover/internal/worker/protocol"
)

// Options are the settings of `drover run`.
type Options struct {
	ConfigPath string
	DataDir    string
	Labels     config.Labels
	NoExec     bool
	Logging    journal.LogSettings
}

// node is a running keeper.
type node struct {
	opts           Options
	log            *journal.Log
	journal        *journal.Journal
	main           mainThread
	stops, reloads chan os.Signal
	data           *dataDir
	plane          *control.Control
	keys           *mesh.Keys
	mesh           *mesh.Mesh
	workers        *workers.Supervisor
	loop           *floating.Loop
	clerk          *leases.Clerk
	steward        *leases.Steward
	orphans        *orphans.Executor
	cluster        *cluster
	doctor         *doctor.Agent
	control        *net.UnixListener // nil if the data folder is not writable
	peerPort       net.Listener
	upgraded       bool // it took over from another keeper

	services       *services.Services
	jobs           *jobs.Jobs
	kubernetes     *kubelink.Integration
	membersChanged chan struct{}
	maintenance    *maintenance
	upgrader       *upgrader
	configs
	dashboard
	backends
}

// Run is the keeper. It returns after SIGTERM or SIGINT, or when ctx ends. It
// must be called on the process's main thread.
func Run(ctx context.Context, opts Options) (err error) {
	if opts.ConfigPath, err = filepath.Abs(opts.ConfigPath); err != nil {
		return err
	}
	if opts.DataDir, err = filepath.Abs(opts.DataDir); err != nil {
		return err
	}
	if tried, err := answerTrial(ctx, opts); tried {
		return err
	}
	debug.SetGCPercent(keeperGC)
	n := &node{
		opts: opts, log: journal.NewLog(os.Stderr, opts.Logging), main: make(mainThread),
		stops: make(chan os.Signal, 2), reloads: make(chan os.Signal, 1), membersChanged: make(chan struct{}, 1),
	}
	signal.Notify(n.stops, syscall.SIGINT, syscall.SIGTERM)
	signal.Notify(n.reloads, syscall.SIGHUP)
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) // a closed log is no reason to die
	defer n.log.Flush()
	from, err := takeHandoff()
	if err == nil {
		err = n.open(from)
	}
	if err != nil {
		return from.goBack(n.log, err)
	}
	from.accept()
	n.announceStart(from)
	return n.main.serve(func() error { return n.run(ctx) })
}

// open makes the parts. Nothing runs yet.
func (n *node) open(from *handoff) (err error) {
	if from != nil {
		defer func() {
			if crash := recover(); crash != nil {
				err = fmt.Errorf("it crashed: %v", crash)
			}
		}()
	}
	origin, kubernetes, err := n.firstConfig(from)
	if err != nil {
		return err
	}
	cfg := kubernetes.Extend(origin.Config)
	if n.keys, err = mesh.DeriveKeys(cfg.Cluster, origin.Secrets...); err != nil {
		return err
	}
	kubernetes = kubernetes.Opened(n.sealKeys(), kubernetes)
	n.upgraded = from != nil
	if from == nil {
		from = &handoff{Lock: -1, Control: -1, Binary: binaryPath()}
	}
	n.journal = journal.New(n.log.Logger, from.Events)
	if n.data, err = openDataDir(n.opts.DataDir, from.Lock); err != nil {
		return err
	}
	// After an upgrade, a damaged disk must not stop a node that was serving.
	id, state := from.ID, state{Drained: from.Floating != nil && from.Floating.Drained}
	if id == 0 {
		if id, err = mesh.LoadIdentity(n.data.path); err != nil {
			return err
		}
		if state, err = n.data.readState(n.log.Logger); err != nil {
			return err
		}
	} else if saved, err := n.data.readState(n.log.Logger); err == nil && saved.Drained == state.Drained {
		state = saved
	}
	host, err := os.Hostname()
	if err != nil {
		return fmt.Errorf("reading the host name: %w", err)
	}
	name, _, _ := strings.Cut(host, ".")

	inbox, err := floating.NewInbox()
	if err != nil {
		return err
	}
	n.mesh, err = mesh.New(mesh.Options{
		Log: n.log.Logger, DataDir: n.data.path, ID: id, Name: name, Version: version.String(), Labels: n.opts.Labels,
		Keys: n.keys, Config: cfg, Packet: inbox.Relayed, Event: n.journal.Record,
		Changed: func() {
			inbox.Poke()
			wakeup.Raise(n.membersChanged)
		},
	})
	if err != nil {
		return err
	}
	if !n.upgraded {
		origin = n.askForNewer(origin)
	}
	for _, warning := range origin.Config.Warnings {
		n.log.Warn(warning.Error())
	}
	n.current.Store(new(load(origin.Config, origin.Bundle, kubernetes)))
	cfg = n.running().cfg
	n.mesh.Configure(cfg)
	n.workers, err = workers.NewSupervisor(workers.Options{
		Log: n.log.Logger, Event: n.journal.Record, Changed: inbox.Poke,
		Start:           workers.Exec(append([]string{"worker"}, n.opts.Logging.Args()...), n.log.Raw(), n.main.do, n.workerConfinement(cfg.Ports)),
		StartPrivileged: workers.Exec([]string{privileged.ChildCommand}, n.log.Raw(), n.main.do, nil),
		CopyKeys:        func() [][]byte { return n.keys.DeriveAll("flow copies") }, NoExec: n.opts.NoExec,
		Exemptions: netfilter.New(netfilter.Name(cfg.Ports)+"-check", -1),
	}, cfg.Ports, from.Workers)
	if err != nil {
		return err
	}
	n.orphans = n.newOrphans(id)
	ledger, err := n.data.readLedger(n.log.Logger)
	if err != nil {
		return err
	}
	n.loop, err = floating.New(floating.Options{
		Log: n.log.Logger, Config: cfg, Keys: n.keys.DeriveAll("heartbeat"), Mesh: n.mesh, Workers: n.workers, Inbox: inbox,
		Event: n.electionEvent, NoExec: n.opts.NoExec, Drained: state.Drained, From: from.Floating, Clock: guard.Now, Ledger: ledger,
	})
	if err != nil {
		return err
	}
	n.clerk = &leases.Clerk{DataDir: n.data.path, Loop: n.loop}
	n.steward = leases.NewSteward(n.log.Logger, n.loop)
	n.cluster = &cluster{membership: n.mesh, outline: n.loop.Outline, client: newPeerClient(n.keys, cfg.Ports, dialPeerWithin)}
	n.plane, err = control.New(control.Options{
		Log: n.log.Logger, DataDir: n.data.path, Origin: origin, Keys: n.keys, Mesh: n.mesh, Event: n.journal.Record,
		Host: revisionHost{n}, Peers: revisionPeers{n.cluster, n.report}, Recorded: n.recorded, Drained: state.Drained,
		Reported: n.steward.Changed,
		Changed: func() {
			n.steward.Changed()
			n.services.Changed()
			n.jobs.Changed()
			n.kubernetes.Changed()
		},
	})
	if err == nil {
		err = n.openServices(name, state.stopsReplicas())
	}
	if err == nil {
		err = n.openJobs(n.runnerOptions(name))
	}
	if err != nil {
		return err
	}
	n.doctor = n.newDoctor()
	n.openUpgrader(from)
	n.openBackends(from)
	n.openKubernetes(name)
	n.openMaintenance(state)
	n.openWeb()
	if n.peerPort, err = net.Listen("tcp", fmt.Sprintf(":%d", cfg.Ports.Peer())); err != nil {
		return fmt.Errorf("opening the node-to-node port (`port` moves drover's ports): %w", err)
	}
	if n.control, err = n.data.listen(from.Control); err != nil {
		n.data.trouble(n.log.Logger, fmt.Errorf("commands work only from other nodes: %w", err))
	}
	return nil
}

// run runs the parts, and stops them in an order that drops no connection.
func (n *node) run(ctx context.Context) error {
	defer n.data.close()
	parts, stop := context.WithCancelCause(context.WithoutCancel(ctx))
	var running sync.WaitGroup
	start := func(part func(context.Context) error) {
		running.Go(func() {
			if err := part(parts); err != nil && parts.Err() == nil {
				stop(err)
			} else if err != nil && !errors.Is(err, context.Canceled) {
				n.log.Warn("stopping", "error", err)
			}
		})
	}
	start(n.loop.Run)
	start(n.mesh.Run)
	start(n.clerk.Run)
	start(n.runSteward)
	start(n.orphans.Run)
	start(n.runWorkers)
	start(n.plane.Run)
	start(n.plane.Revisions().Run)
	start(n.services.Run)
	start(n.jobs.Run)
	start(n.runKubernetes)
	start(n.maintenance.followDrain)
	start(n.serveControl)
	start(n.servePeers)
	start(n.serveAdmin)
	start(n.feedWatchdog)
	start(n.web.Run)
	start(func(ctx context.Context) error { return keepPriority(ctx, n.log.Logger) })
	start(n.followReloads)
	tellSystemd(readyState)
	select {
	case <-n.stops:
	case <-ctx.Done():
	case <-parts.Done():
	}
	tellSystemd(stoppingState(n.running().cfg.DrainTimeout))
	n.leave(parts)
	stop(nil)
	running.Wait()
	n.log.Info("stopped")
	if err := context.Cause(parts); !errors.Is(err, context.Canceled) {
		return err
	}
	return nil
}

// leave hands the addresses over, and gives the connections of all listeners one
// drain_timeout together. A second signal cuts the wait short.
func (n *node) leave(ctx context.Context) {
	n.journal.Record(notice.NodeStopping, n.mesh.Self().Name, "stopping")
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		wakeup.Next(ctx, n.stops)
		cancel()
	}()
	cfg := n.running().cfg
	draining, drained := context.WithTimeout(ctx, cfg.DrainTimeout)
	defer drained()
	if err := n.loop.Leave(ctx); err != nil {
		n.log.Warn("stopping before all connections have ended")
	}
	n.workers.WindDown(draining, cfg)
}

func (n *node) runWorkers(ctx context.Context) error {
	n.tellNodes()
	n.changing.Lock()
	err := n.configureWorker(ctx, n.running())
	n.changing.Unlock()
	if err != nil {
		n.log.Error("the worker did not start", "error", err)
	}
	go func() {
		for wakeup.Next(ctx, n.membersChanged) {
			n.plane.MembersChanged()
			n.tellNodes()
			n.followWitness(ctx)
		}
	}()
	n.workers.Run(ctx)
	n.workers.Stop()
	return nil
}

// tellNodes offers the members as backends. Dead ones stay, for the health
// checks to judge: a server may well outlive the drover beside it.
func (n *node) tellNodes() {
	var nodes []balancer.Node
	for _, m := range n.mesh.Members() {
		if m.Addr.IsValid() {
			nodes = append(nodes, balancer.Node{Name: m.Name, Addr: m.Addr, Labels: m.Labels, Down: !m.Alive})
		}
	}
	workers.Set(n.workers, protocol.Nodes, nodes)
}
