package revisions

import (
	"context"
	"errors"
	"maps"
	"slices"

	"drover/internal/api"
	"drover/internal/config"
)

var errNoConflict = errors.New("this node has no conflict; the warning config-conflict names the node that has")

// Show returns what the node runs, a revision, or the oldest change that was set aside.
func (r *Revisions) Show(ctx context.Context, request api.ConfigRequest) (shown api.Config, err error) {
	o := r.Origin()
	var bundle config.Bundle
	switch {
	case request.Conflict && len(o.memory.Conflicts) == 0:
		return shown, errNoConflict
	case request.Conflict:
		bundle = o.memory.Conflicts[0].Bundle
	case request.Number > 0:
		stored, err := r.opts.Store.Revision(ctx, request.Number)
		if err != nil {
			return shown, err
		}
		if bundle, err = unpack(stored.Content); err != nil {
			return shown, err
		}
		shown.Revision = stored.Revision
	default:
		bundle, shown.Revision, shown.Local = o.Bundle, o.state.Cluster, o.Digest != r.now().latest.Digest
	}
	shown.Text, shown.Scale = string(bundle.Main), bundle.Scale
	shown.RolledBack = map[string]int64{}
	for name, release := range bundle.Releases {
		if release.Earlier != nil {
			shown.RolledBack[name] = release.Earlier.Revision
		}
	}
	shown.Files = append([]string{}, slices.Sorted(maps.Keys(bundle.Files))...)
	if request.Contents {
		shown.Contents, shown.OwnFile = bundle.Unpack(), o.own.Main
	}
	return shown, nil
}

// Dismiss forgets the oldest change that was set aside.
func (r *Revisions) Dismiss() error {
	r.changing.Lock()
	defer r.changing.Unlock()
	if len(r.Origin().memory.Conflicts) == 0 {
		return errNoConflict
	}
	r.remember(func(o *Origin) { o.memory.Conflicts = o.memory.Conflicts[1:] })
	r.save()
	return nil
}
