package control

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"time"

	"drover/internal/api"
	"drover/internal/config"
	"drover/internal/store/revision"
	"drover/internal/store/wire"
)

// retryEvery is how often what has failed is tried again.
const retryEvery = 3 * time.Second

// followConfig keeps the node on the config that package revision chooses.
func (c *Control) followConfig(ctx context.Context) {
	var saved Origin
	for {
		c.proposeReloaded(ctx)
		if base, offer := c.reconcile(ctx); offer != nil {
			// If this fails, either a newer revision is on its way or it is tried again.
			_, _ = c.propose(ctx, *offer, "start", &base)
		}
		if now := c.current(); now.state != saved.state || now.digest != saved.digest || !sameSecrets(now.Secrets, saved.Secrets) {
			err := now.save(c.opts.DataDir)
			if c.saved(cacheFile, err); err == nil {
				saved = now
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-c.wakeConfig:
		case <-time.After(retryEvery):
		}
	}
}

// reconcile follows the current revision, or returns what is to succeed it.
func (c *Control) reconcile(ctx context.Context) (base api.Revision, offer *config.Bundle) {
	c.changing.Lock()
	defer c.changing.Unlock()
	c.mu.Lock()
	now, head, reloading, couldNot := c.origin, c.head, c.offer != nil, c.cannot
	c.mu.Unlock()
	report := c.store.Report()
	if head == nil || reloading {
		return base, nil
	}
	state, action := now.state.Heard(head.Revision, now.digest, report.Leads)
	if state.Drifted() { // unless someone has brought the files up to date
		if _, files, err := config.Load(now.path, ""); err == nil && files.Digest() == state.Cluster.Digest {
			state.Seen = identify(files)
		}
	}
	cannot := ""
	if action == revision.Follow {
		bundle, err := unpack(head.Content)
		if err == nil {
			err = c.run(ctx, bundle)
		}
		if err != nil {
			cannot = err.Error()
		}
	}
	switch {
	case cannot != "" && cannot != couldNot:
		c.opts.Event("revision-refused", "", fmt.Sprintf("cannot run revision %d: %s", head.Number, cannot))
	case cannot == "" && (action == revision.Follow || !state.Cluster.Is(now.state.Cluster)):
		c.opts.Event("revision", "", fmt.Sprintf("runs revision %d, made on %s by %s", head.Number, head.Node, head.Note))
	}
	impaired := c.opts.Impaired()
	c.mu.Lock()
	if state != c.origin.state {
		defer c.opts.Changed()
	}
	c.origin.state, c.cannot, c.impaired = state, cannot, impaired
	c.store.Update(c.world()) // also for what only time changes, such as the end of a clone
	c.mu.Unlock()
	if action == revision.Propose && report.Store.Quorum {
		return head.Revision, &now.Bundle
	}
	return base, nil
}

// run puts a bundle into effect on this node. The caller holds changing.
func (c *Control) run(ctx context.Context, bundle config.Bundle) error {
	now, digest := c.current(), bundle.Digest()
	if digest == now.digest {
		return nil
	}
	cfg, err := now.parse(bundle)
	if err == nil && cfg.SecretFile != now.Config.SecretFile {
		if secrets, _ := config.ReadSecrets(cfg.SecretFile); !sameSecrets(secrets, now.Secrets) { // unreadable differs too
			err = fmt.Errorf("`secret_file` has changed, and %s does not hold the secret in use", cfg.SecretFile)
		}
	}
	if err == nil {
		err = c.opts.Configure(context.WithoutCancel(ctx), cfg, bundle) // never half of it
	}
	if err == nil {
		c.update(func() { c.origin.Config, c.origin.Bundle, c.origin.digest = cfg, bundle, digest })
	}
	return err
}

// propose makes a revision, and waits until the node has heard of it, so that
// the one before is not taken for news.
func (c *Control) propose(ctx context.Context, bundle config.Bundle, note string, base *api.Revision) (wire.Proposed, error) {
	made, err := c.store.Propose(ctx, wire.Proposal{Digest: bundle.Digest(), Content: pack(bundle), Note: note, Base: base})
	for deadline := time.Now().Add(5 * time.Second); err == nil && time.Now().Before(deadline); time.Sleep(5 * time.Millisecond) {
		c.mu.Lock()
		heard := c.head != nil && c.head.Number >= made.Revision.Number
		c.mu.Unlock()
		if heard {
			break
		}
	}
	return made, err
}

// Reload reads the secrets and the node's files again. Changed files take
// effect here at once, and become a revision if there is a quorum.
func (c *Control) Reload(ctx context.Context) {
	c.changing.Lock()
	defer c.changing.Unlock()
	defer wake(c.wakeConfig)
	refusal := ""
	if err := c.reload(ctx); err != nil {
		refusal = err.Error()
		c.opts.Event("config-refused", "", "the config was not reloaded: "+refusal)
	}
	c.update(func() { c.origin.refusal = refusal })
}

func (c *Control) reload(ctx context.Context) error {
	now := c.current()
	if err := c.rekey(ctx, now); err != nil {
		return err
	}
	cfg, files, err := config.Load(now.path, "")
	if err != nil {
		return err
	}
	for _, warning := range cfg.Warnings {
		c.opts.Log.Warn(warning.Error())
	}
	if !now.state.Changed(identify(files), identify(now.Bundle)) {
		c.opts.Log.Info("the config is unchanged: this node's config file is as it was last read")
		return nil
	}
	if err := c.run(ctx, files); err != nil {
		return err
	}
	c.update(func() { c.origin.state, c.offer, c.cannot = now.state.Started(identify(files)), &files, "" })
	c.opts.Event("config-applied", "", "reloaded "+now.path)
	return nil
}

func (c *Control) proposeReloaded(ctx context.Context) {
	c.mu.Lock()
	offer := c.offer
	c.mu.Unlock()
	if offer == nil {
		return
	}
	_, err := c.propose(ctx, *offer, "reload", nil)
	c.changing.Lock()
	defer c.changing.Unlock()
	c.update(func() {
		if c.offer == offer { // or a later reload has its turn
			c.offer, c.origin.state.Pending = nil, false
		}
	})
	if err != nil && ctx.Err() == nil {
		c.opts.Event("config-local", "", "the reload changes this node alone, until the next revision: "+err.Error())
	}
}

func (c *Control) rekey(ctx context.Context, now Origin) error {
	secrets, err := config.ReadSecrets(now.Config.SecretFile)
	if err != nil || sameSecrets(secrets, now.Secrets) {
		return err
	}
	// One careless step would cut this node off from all the others.
	known := func(secret []byte) bool {
		return slices.ContainsFunc(now.Secrets, func(old []byte) bool { return bytes.Equal(old, secret) })
	}
	if !known(secrets[0]) || !slices.ContainsFunc(secrets, func(secret []byte) bool { return bytes.Equal(secret, now.Secrets[0]) }) {
		return fmt.Errorf("the secret has been replaced at one stroke; rotate it in steps through %s, or restart every node",
			now.Config.SecretFile+config.SecondSecretSuffix)
	}
	if err := c.opts.Keys.Install(secrets...); err != nil {
		return err
	}
	if err := c.opts.Rekeyed(ctx); err != nil {
		return err
	}
	c.update(func() { c.origin.Secrets = secrets })
	step := "accepts a second secret"
	if len(secrets) == 1 {
		step = "accepts one secret only"
	} else if !bytes.Equal(secrets[0], now.Secrets[0]) {
		step = "has switched secrets, and still accepts the former"
	}
	c.opts.Event("secret-changed", "", "this node "+step)
	return nil
}

func sameSecrets(a, b [][]byte) bool { return slices.EqualFunc(a, b, bytes.Equal) }
