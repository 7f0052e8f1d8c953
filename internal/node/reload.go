package node

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"sync/atomic"

	"drover/internal/api"
	"drover/internal/config"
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
	refused  atomic.Pointer[error] // why the last reload changed nothing
}

func (c *configs) running() loaded { return *c.current.Load() }

func (c *configs) configWarnings() []api.Warning {
	if err := c.refused.Load(); err != nil {
		return []api.Warning{{Code: "config-refused", Message: fmt.Sprintf("the last reload was refused, and the config before it runs on: %v", *err)}}
	}
	return nil
}

// base is the folder at which relative paths in the config start.
func (n *node) base() string { return filepath.Dir(n.opts.ConfigPath) }

// firstConfig reads the files, or after an upgrade takes what ran before it.
func (n *node) firstConfig(from *handoff) (err error) {
	var first loaded
	if from != nil {
		n.secret, first.bundle = from.Secret, from.Bundle
		first.cfg, err = config.Parse(from.Bundle, n.base())
	} else {
		first, n.secret, err = n.readFiles()
	}
	n.current.Store(&first)
	return err
}

func (n *node) readFiles() (l loaded, secret []byte, err error) {
	if l.cfg, l.bundle, err = config.Load(n.opts.ConfigPath, ""); err != nil {
		return l, nil, err
	}
	for _, warning := range l.cfg.Warnings {
		n.log.Warn(warning.Error())
	}
	secret, err = config.ReadSecret(l.cfg.SecretFile)
	return l, secret, err
}

func (n *node) reloadOn(ctx context.Context, requests <-chan struct{}) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-requests:
		}
		if err := n.reload(ctx); err != nil {
			n.refused.Store(&err)
			n.journal.Record("config-refused", "", fmt.Sprintf("the config was not reloaded: %v", err))
		} else {
			n.refused.Store(nil)
		}
	}
}

// reload applies this node's files, if they have changed.
func (n *node) reload(ctx context.Context) error {
	next, secret, err := n.readFiles()
	if err != nil {
		return err
	}
	if !bytes.Equal(secret, n.secret) {
		return errors.New("the secret has changed, which takes a restart of every node")
	}
	if next.bundle.Digest() == n.running().bundle.Digest() {
		n.log.Info("the config is unchanged")
		return nil
	}
	if err := n.apply(ctx, next); err != nil {
		return err
	}
	n.journal.Record("config-applied", "", "reloaded "+n.opts.ConfigPath)
	return nil
}

// apply makes every part run a config. On an error, none does.
func (n *node) apply(ctx context.Context, next loaded) error {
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
