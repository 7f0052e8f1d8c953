package node

import (
	"context"
	"errors"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"

	"drover/internal/config"
	"drover/internal/node/control"
)

// loaded is a config and the files that it came from.
type loaded struct {
	cfg    *config.Config
	bundle config.Bundle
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
	if from != nil {
		origin, err = control.Resume(n.opts.ConfigPath, from.Bundle, append([][]byte{from.Secret}, from.Accepted...), from.Revision)
	} else {
		origin, err = control.Boot(n.opts.ConfigPath, n.opts.DataDir)
	}
	if err != nil {
		return origin, err
	}
	for _, warning := range origin.Config.Warnings {
		n.log.Warn(warning.Error())
	}
	n.current.Store(&loaded{origin.Config, origin.Bundle})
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
		reasons = append(reasons, warning.Message)
	}
	return strings.Join(reasons, "; ")
}

// apply makes every part run a config. On an error, none does.
func (n *node) apply(ctx context.Context, cfg *config.Config, bundle config.Bundle) error {
	next := loaded{cfg, bundle}
	n.changing.Lock()
	defer n.changing.Unlock()
	switch old := n.running().cfg; {
	case next.cfg.Cluster != old.Cluster:
		return errors.New("`cluster` has changed, which takes a restart of every node")
	case next.cfg.Ports != old.Ports:
		return errors.New("`port` has changed, which takes a restart of every node")
	}
	n.current.Store(&next)
	n.mesh.Configure(next.cfg)
	// The worker comes first, so that a new address is served when it appears.
	if err := n.workers.Configure(ctx, next.cfg, next.bundle, n.base()); err != nil {
		n.log.Error("the worker has not taken the new config yet", "error", err)
	}
	return n.loop.Configure(ctx, next.cfg)
}
