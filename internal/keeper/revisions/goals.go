package revisions

import (
	"context"
	"errors"
	"slices"
	"time"

	"drover/internal/api"
	"drover/internal/config"
	"drover/internal/mesh"
	"drover/internal/store/wire"
)

// Goals says what a revision wants of each service. It is the same whoever asks and when,
// so a repeated apply waits for what the first one did.
func (r *Revisions) Goals(ctx context.Context, request api.GoalsRequest) ([]api.Goal, error) {
	bundle, err := r.content(ctx, request.Revision)
	if err != nil {
		return nil, err
	}
	o := r.Origin()
	cfg, err := o.parse(bundle)
	if err != nil {
		return nil, err
	}
	before := &config.Config{}
	if request.Revision > 1 {
		earlier, err := r.content(ctx, request.Revision-1) // without it, all count as changed
		if errors.Is(err, wire.ErrNoQuorum) {
			return nil, err
		}
		before = o.parseOrEmpty(earlier)
	}
	// A node of an earlier release may carry a rollout on without waiting for any proof.
	members := r.opts.Peers.Members()
	mixed := slices.ContainsFunc(members, func(m mesh.Member) bool { return m.Version != members[0].Version })
	goals := []api.Goal{}
	for _, s := range cfg.Services {
		old, _ := before.Service(s.Name)
		was, _ := before.Definition(s.Name)
		is, _ := cfg.Definition(s.Name)
		goal := api.Goal{Service: s.Name, Version: s.Version, Settings: is.Digest(), RolledBackTo: is.Revision}
		goal.Changed = old.Version != s.Version || old.Replicas != s.Replicas || old.Held != s.Held
		if old.Version != s.Version {
			goal.MinReady = s.MinReady
		} else if !was.Equal(is) {
			goal.Changed, goal.Watch = true, max(s.MinReady, time.Second)
		}
		if goal.Changed && mixed {
			goal.Watch = max(s.MinReady, time.Second)
		}
		goals = append(goals, goal)
	}
	for _, s := range before.Services {
		if _, kept := cfg.Service(s.Name); !kept {
			goals = append(goals, api.Goal{Service: s.Name, Changed: true})
		}
	}
	return goals, nil
}
