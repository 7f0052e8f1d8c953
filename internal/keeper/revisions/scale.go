package revisions

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"drover/internal/api"
	"drover/internal/config"
)

// Scale makes a revision that differs from the current one in one service's count.
func (r *Revisions) Scale(ctx context.Context, request api.ScaleRequest) (api.Applied, error) {
	note := fmt.Sprint("scale ", request.Service, " ", request.Replicas)
	return r.revise(ctx, intent{note: note}, func(_ Head, before config.Bundle) (d draft, err error) {
		o := r.Origin()
		d = draft{bundle: before, sources: before.Ledger.Provenances()}
		d.bundle.Scale = map[string]int{}
		maps.Copy(d.bundle.Scale, before.Scale)
		d.bundle.Scale[request.Service] = request.Replicas
		if count, has := o.writtenCounts(before)[request.Service]; has && count == request.Replicas {
			delete(d.bundle.Scale, request.Service) // which makes it the file's own content again
		}
		d.cfg, err = o.parse(d.bundle)
		return d, err
	})
}

// writtenCounts has the numbers of replicas that a bundle has without `drover scale`.
func (o Origin) writtenCounts(bundle config.Bundle) map[string]int {
	bundle.Scale = nil
	return countsOf(o.parseOrEmpty(bundle))
}

func countsOf(cfg *config.Config) map[string]int {
	counts := map[string]int{}
	for _, s := range cfg.Services {
		if !s.Everywhere {
			counts[s.Name] = s.Replicas
		}
	}
	return counts
}

// keepScale keeps each count that `drover scale` has set, unless the file's own has changed.
func (o Origin) keepScale(before config.Bundle, d draft) draft {
	if len(before.Scale) == 0 {
		return d
	}
	was, is := o.writtenCounts(before.Written()), countsOf(d.cfg)
	d.bundle.Scale = map[string]int{}
	for _, name := range slices.Sorted(maps.Keys(before.Scale)) {
		count, counted := is[name]
		if counted && count == was[name] {
			d.bundle.Scale[name] = before.Scale[name]
		} else if counted && count != before.Scale[name] {
			d.notes = append(d.notes, fmt.Sprintf("service %s: the file's new count ends `drover scale %[1]s %d`", name, before.Scale[name]))
		}
	}
	return d
}
