package control

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"

	"drover/internal/api"
	"drover/internal/config"
	"drover/internal/mesh"
	"drover/internal/store/wire"
)

// Routes adds the commands of revisions and the store to the control API.
func (c *Control) Routes(mux *http.ServeMux) {
	api.PostPlan.Serve(mux, c.plan)
	api.PostApply.Serve(mux, c.apply)
	api.PostRollback.Serve(mux, c.rollback)
	api.PostScale.Serve(mux, c.scale)
	api.PostConfig.Serve(mux, c.show)
	api.PostForget.Serve(mux, c.forget)
	api.GetRevisions.Serve(mux, func(ctx context.Context, _ api.None) ([]api.Revision, error) { return c.store.Revisions(ctx) })
	api.PostCredentials.Serve(mux, c.store.Credentials)
	api.PostFound.Serve(mux, func(ctx context.Context, r api.Confirmation) (api.Upheaval, error) {
		return c.store.Found(ctx, r.Confirmed)
	})
	api.PostRecover.Serve(mux, func(ctx context.Context, r api.Confirmation) (api.Upheaval, error) {
		return c.store.Recover(ctx, r.Confirmed)
	})
	api.ServeSnapshots(mux, c.store.Snapshot, c.store.Restore)
	api.ServeUnseal(mux, c.store.Unseal)
}

func (c *Control) apply(ctx context.Context, request api.ApplyRequest) (api.Applied, error) {
	if _, err := c.current().parse(request.Bundle); err != nil {
		return api.Applied{}, err
	}
	if request.Local {
		return c.applyLocally(ctx, request.Bundle)
	}
	applied, err := c.publish(ctx, request.Bundle, "apply", request.Base)
	if errors.Is(err, ErrNoQuorum) {
		err = fmt.Errorf("%w, so nothing was changed; `drover apply --local` changes this node alone", err)
	}
	return applied, err
}

func (c *Control) applyLocally(ctx context.Context, bundle config.Bundle) (api.Applied, error) {
	c.changing.Lock()
	defer c.changing.Unlock()
	defer wake(c.wakeConfig)
	before := c.current()
	if err := c.run(ctx, bundle); err != nil {
		return api.Applied{}, err
	}
	digest := bundle.Digest()
	c.update(func() { c.origin.state, c.offer, c.cannot = before.state.RunsAlone(digest), nil, "" })
	if digest != before.digest {
		c.opts.Event("config-local", "", "this node alone runs a config that was applied to it, until the next revision")
	}
	c.saved(cacheFile, c.current().save(c.opts.DataDir))
	return api.Applied{Revision: before.state.Cluster, Changed: digest != before.digest, Lagging: []api.Lag{}}, nil
}

// publish makes a revision, and waits for the nodes to run it.
func (c *Control) publish(ctx context.Context, bundle config.Bundle, note string, base *int64) (api.Applied, error) {
	head, err := c.store.Revision(ctx, 0)
	if err != nil {
		return api.Applied{}, err
	}
	guard, err := guardOf(head.Revision, base, bundle.Digest())
	if err != nil {
		return api.Applied{}, err
	}
	made, err := c.tryAndPropose(context.WithoutCancel(ctx), bundle, note, guard)
	if err != nil {
		return api.Applied{}, err
	}
	lagging, err := c.store.Await(ctx, wire.Goal{Revision: made.Revision.Number})
	if errors.Is(err, ErrNoQuorum) { // which would say that nothing was changed
		err = fmt.Errorf("revision %d was made, but it is not known which nodes run it: %s", made.Revision.Number, err.Error())
	}
	return api.Applied{Revision: made.Revision, Changed: made.Changed, Lagging: append([]api.Lag{}, lagging...)}, err
}

// guardOf returns the revision that must still be current when a config that was
// planned at base becomes the next. It fails with ErrStale if it is too late already.
func guardOf(head api.Revision, base *int64, digest string) (guard *api.Revision, err error) {
	if base != nil {
		if guard = &head; head.Number != *base && head.Digest != digest {
			err = &wire.Error{Code: wire.ErrStale.Code, Message: fmt.Sprintf(
				"the plan is stale: it was made at revision %d, and the cluster is at %d", *base, head.Number)}
		}
	}
	return guard, err
}

// tryAndPropose runs a config here first: what this node cannot run does not
// become a revision.
func (c *Control) tryAndPropose(ctx context.Context, bundle config.Bundle, note string, base *api.Revision) (wire.Proposed, error) {
	c.changing.Lock()
	defer c.changing.Unlock()
	defer wake(c.wakeConfig)
	before := c.current()
	if err := c.run(ctx, bundle); err != nil {
		return wire.Proposed{}, fmt.Errorf("nothing was changed, because this node cannot run the config: %w", err)
	}
	made, err := c.propose(ctx, bundle, note, base)
	if err != nil {
		return made, errors.Join(err, c.run(ctx, before.Bundle))
	}
	c.update(func() { c.origin.state.Local, c.origin.state.Pending, c.offer, c.cannot = false, false, nil, "" })
	return made, nil
}

func (c *Control) rollback(ctx context.Context, request api.RevisionRequest) (api.Applied, error) {
	head, err := c.store.Revision(ctx, 0)
	if err != nil {
		return api.Applied{}, err
	}
	number := request.Number
	if number == 0 {
		if number = head.Number - 1; number < 1 {
			return api.Applied{}, errors.New("there is no earlier revision")
		}
	}
	_, bundle, err := c.revision(ctx, number)
	if err != nil {
		return api.Applied{}, err
	}
	return c.publish(ctx, bundle, fmt.Sprint("rollback to ", number), &head.Number)
}

func (c *Control) revision(ctx context.Context, number int64) (api.Revision, config.Bundle, error) {
	stored, err := c.store.Revision(ctx, number)
	if err != nil {
		return api.Revision{}, config.Bundle{}, err
	}
	bundle, err := unpack(stored.Content)
	return stored.Revision, bundle, err
}

func (c *Control) show(ctx context.Context, request api.RevisionRequest) (shown api.Config, err error) {
	now := c.current()
	bundle := now.Bundle
	shown.Revision, shown.Local = now.state.Cluster, now.digest != now.state.Cluster.Digest
	if request.Number > 0 {
		shown.Local = false
		shown.Revision, bundle, err = c.revision(ctx, request.Number)
	}
	shown.Text, shown.Files = string(bundle.Main), append([]string{}, slices.Sorted(maps.Keys(bundle.Files))...)
	return shown, err
}

func (c *Control) forget(ctx context.Context, request api.ForgetRequest) (api.None, error) {
	members := c.opts.Mesh.Members()
	i := slices.IndexFunc(members, func(m mesh.Member) bool { return m.Name == request.Node || m.ID.String() == request.Node })
	if i < 0 {
		return api.None{}, fmt.Errorf("no node is named %q; `drover status` lists them", request.Node)
	}
	goal, err := c.store.Forget(ctx, members[i].ID.String())
	if err != nil {
		return api.None{}, err
	}
	c.opts.Event("node-forgotten", members[i].Name, members[i].Name+" is forgotten, on an operator's word")
	_, err = c.store.Await(ctx, goal)
	return api.None{}, err
}
