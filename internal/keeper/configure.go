package keeper

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"drover/internal/api"
	"drover/internal/config"
	"drover/internal/keeper/floating"
	"drover/internal/keeper/kubelink"
	"drover/internal/keeper/revisions"
	"drover/internal/kube/lb"
	"drover/internal/notice"
	"drover/internal/wakeup"
)

// loaded is a config and the files that it came from.
type loaded struct {
	cfg        *config.Config // written, with the Services of kubernetes
	written    *config.Config
	bundle     config.Bundle
	digest     string
	kubernetes lb.Snapshot
}

func load(cfg *config.Config, bundle config.Bundle, kubernetes lb.Snapshot) loaded {
	return loaded{written: cfg, bundle: bundle, digest: bundle.Digest()}.with(kubernetes)
}

func (l loaded) with(kubernetes lb.Snapshot) loaded {
	l.cfg, l.kubernetes = kubernetes.Extend(l.written), kubernetes
	return l
}

// configs is the config that a node runs.
type configs struct {
	// changing is held while a config is applied, and across an upgrade.
	changing sync.Mutex
	current  atomic.Pointer[loaded]
	broke    atomic.Pointer[[]string] // the failed listeners that came with the last config
	witness  atomic.Bool              // the worker has been given no traffic
}

func (c *configs) running() loaded { return *c.current.Load() }

// base is the folder at which relative paths in the config start.
func (n *node) base() string { return filepath.Dir(n.opts.ConfigPath) }

func (o Options) place() revisions.Place {
	return revisions.Place{Config: o.ConfigPath, DataDir: o.DataDir, Confined: o.NoExec}
}

// firstConfig chooses what to start on, or after an upgrade takes what ran before it.
func (n *node) firstConfig(from *handoff) (revisions.Origin, lb.Snapshot, error) {
	if from == nil {
		origin, err := revisions.Boot(n.opts.place(), time.Now())
		return origin, kubelink.Saved(n.opts.DataDir), err
	}
	origin, err := revisions.Resume(n.opts.place(), revisions.Handoff{
		Bundle: from.Bundle, Secrets: append([][]byte{from.Secret}, from.Accepted...), SecretFile: from.SecretFile,
		State: from.Revision, Memory: from.Memory,
	})
	return origin, from.Kubernetes, err
}

func (n *node) followReloads(ctx context.Context) error {
	if !n.upgraded {
		n.plane.Revisions().Start(ctx)
	}
	for wakeup.Next(ctx, n.reloads) {
		n.plane.Revisions().Reload(ctx)
	}
	return nil
}

// revisionHost is the node as package revisions works it.
type revisionHost struct{ *node }

func (h revisionHost) Try(cfg *config.Config) revisions.Verdict {
	self := h.mesh.Self()
	labels := revisions.Relabel(self, h.running().written, cfg)
	verdict := revisions.Verdict{Node: self.Name, Unfit: floating.Ineligible(cfg, labels, h.opts.NoExec)}
	ctx, cancel := context.WithTimeout(context.Background(), sendWithin/2)
	defer cancel()
	verdict.Refusal, verdict.Failure = h.services.Vet(ctx, cfg, labels)
	verdict.Failure = cmp.Or(verdict.Failure, h.running().written.KubeCluster().Hazard(cfg.KubeCluster()))
	if labels.Witness() {
		cfg = cfg.WithoutTraffic()
	}
	if err := h.workers.TryListeners(cfg); err != nil {
		verdict.Failure = strings.ReplaceAll(err.Error(), "\n", "; ")
	}
	return verdict
}

func (h revisionHost) Configure(ctx context.Context, cfg *config.Config, bundle config.Bundle) error {
	before := h.failedListeners()
	h.changing.Lock()
	err := h.configure(ctx, load(cfg, bundle, h.running().kubernetes))
	h.changing.Unlock()
	if err != nil {
		return err
	}
	h.kubernetes.Changed()
	h.web.Sync(ctx)
	h.broke.Store(new(slices.DeleteFunc(h.failedListeners(), func(failure string) bool { return slices.Contains(before, failure) })))
	return nil
}

func (h revisionHost) Broken() string {
	broke := h.broke.Load()
	if broke == nil || len(*broke) == 0 {
		return ""
	}
	lasting := slices.DeleteFunc(h.failedListeners(), func(failure string) bool { return !slices.Contains(*broke, failure) })
	return strings.Join(lasting, "; ")
}

func (h revisionHost) Rekey(ctx context.Context, secrets [][]byte) error {
	if err := h.keys.Install(secrets...); err != nil {
		return err
	}
	return h.rekeyed(ctx)
}

func (h revisionHost) Foresee(ctx context.Context, next *config.Config, labels map[string]config.Labels) ([]string, error) {
	said, err := h.services.Plan(ctx, next, labels)
	said = append(said, h.jobs.Plan(next, labels)...)
	now := h.running()
	return append(said, now.kubernetes.Foresee(now.written, next)...), err
}

func (h revisionHost) Services(ctx context.Context) ([]api.Service, error) {
	var status api.Status
	err := h.services.Describe(ctx, &status, nil)
	return status.Services, err
}

// failedListeners says why each listener of the config is not open that is not.
func (n *node) failedListeners() []string {
	warnings := slices.Concat(n.workers.Warnings(), n.web.Warnings())
	return slices.DeleteFunc(warnings, n.running().isOfAService).Messages(notice.ListenFailed)
}

// configure makes every part run a config. On an error, none does. The caller holds n.changing.
func (n *node) configure(ctx context.Context, next loaded) error {
	// The worker comes first: only it can refuse, and a new address is to be served when it appears.
	if err := n.configureWorker(ctx, next); err != nil {
		_ = n.configureWorker(ctx, n.running()) // its supervisor keeps trying
		return fmt.Errorf("its worker does not take the config: %w", err)
	}
	n.current.Store(&next)
	n.mesh.Configure(next.cfg)
	return n.loop.Configure(ctx, next.cfg)
}

func (n *node) configureWorker(ctx context.Context, with loaded) error {
	n.witness.Store(revisions.Relabel(n.mesh.Self(), n.running().written, with.written).Witness())
	if n.witness.Load() {
		with.bundle.Bare = true
		with.cfg = with.written.WithoutTraffic()
		with.kubernetes = lb.Snapshot{}
	}
	return n.workers.Configure(ctx, with.cfg, with.bundle, n.base(), with.kubernetes)
}

// followWitness starts or ends the traffic of a node that a new address has made a witness, or no longer one.
func (n *node) followWitness(ctx context.Context) {
	if n.mesh.Self().Labels.Witness() == n.witness.Load() {
		return
	}
	n.changing.Lock()
	defer n.changing.Unlock()
	_ = n.configureWorker(ctx, n.running()) // its supervisor keeps trying
}
