package node

import (
	"context"
	"errors"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"

	"drover/internal/config"
	"drover/internal/kube/lb"
	"drover/internal/node/control"
	"drover/internal/node/kubelink"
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
}

func (c *configs) running() loaded { return *c.current.Load() }

// base is the folder at which relative paths in the config start.
func (n *node) base() string { return filepath.Dir(n.opts.ConfigPath) }

// firstConfig chooses what to start on, or after an upgrade takes what ran before it.
func (n *node) firstConfig(from *handoff) (origin control.Origin, err error) {
	var kubernetes lb.Snapshot
	if from != nil {
		kubernetes = from.Kubernetes
		origin, err = control.Resume(n.opts.ConfigPath, from.Bundle, append([][]byte{from.Secret}, from.Accepted...), from.Revision)
	} else {
		kubernetes = kubelink.Saved(n.opts.DataDir)
		origin, err = control.Boot(n.opts.ConfigPath, n.opts.DataDir)
	}
	if err != nil {
		return origin, err
	}
	for _, warning := range origin.Config.Warnings {
		n.log.Warn(warning.Error())
	}
	n.current.Store(new(load(origin.Config, origin.Bundle, kubernetes)))
	return origin, nil
}

func (n *node) reloadOn(ctx context.Context, requests <-chan struct{}) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-requests:
			n.plane.Reload(ctx)
		}
	}
}

// impaired says which part of its config this node fails to serve, if any.
func (n *node) impaired() string {
	var reasons []string
	for _, warning := range n.workers.Warnings() {
		if !n.running().isOfAService(warning) {
			reasons = append(reasons, warning.Message)
		}
	}
	return strings.Join(reasons, "; ")
}

// apply makes every part run a config. On an error, none does.
func (n *node) apply(ctx context.Context, cfg *config.Config, bundle config.Bundle) error {
	defer n.web.Sync(ctx) // after the lock is let go
	n.changing.Lock()
	defer n.changing.Unlock()
	next := load(cfg, bundle, n.running().kubernetes)
	switch old := n.running().cfg; {
	case next.cfg.Cluster != old.Cluster:
		return errors.New("`cluster` has changed, which takes a restart of every node")
	case next.cfg.Ports != old.Ports:
		return errors.New("`port` has changed, which takes a restart of every node")
	}
	defer n.kubernetes.Changed()
	return n.configure(ctx, next)
}

// configure hands a config to the parts. The caller holds n.changing.
func (n *node) configure(ctx context.Context, next loaded) error {
	n.current.Store(&next)
	n.mesh.Configure(next.cfg)
	n.workers.SetKubernetes(next.kubernetes)
	// The worker comes first, so that a new address is served when it appears.
	if err := n.workers.Configure(ctx, next.cfg, next.bundle, n.base()); err != nil {
		n.log.Error("the worker has not taken the new config yet", "error", err)
	}
	return n.loop.Configure(ctx, next.cfg)
}
