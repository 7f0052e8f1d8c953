package control

import (
	"context"
	"errors"
	"fmt"
	"maps"

	"drover/internal/api"
	"drover/internal/config"
	"drover/internal/store/wire"
)

// scale makes a revision that differs from the current one in one service's count.
func (c *Control) scale(ctx context.Context, request api.ScaleRequest) (api.Applied, error) {
	head, bundle, err := c.revision(ctx, 0)
	if errors.Is(err, ErrNoQuorum) {
		err = fmt.Errorf("%w, so nothing was changed", err)
	}
	if err != nil {
		return api.Applied{}, err
	}
	counts := map[string]int{}
	maps.Copy(counts, bundle.Scale)
	counts[request.Service], bundle.Scale = request.Replicas, nil
	if written, err := c.current().parse(bundle); err == nil {
		if s, known := written.Service(request.Service); known && !s.Everywhere && s.Replicas == request.Replicas {
			delete(counts, s.Name) // which makes it the file's own content again
		}
	}
	bundle.Scale = counts
	if _, err := c.current().parse(bundle); err != nil {
		return api.Applied{}, err
	}
	applied, err := c.publish(ctx, bundle, fmt.Sprint("scale ", request.Service, " ", request.Replicas), &head.Number)
	if errors.Is(err, wire.ErrStale) {
		return c.scale(ctx, request)
	}
	return applied, err
}

// undoneScales names the counts set by `drover scale` that a config would change.
func undoneScales(before config.Bundle, after *config.Config) (said []string) {
	for _, s := range after.Services {
		if count, scaled := before.Scale[s.Name]; scaled && count != s.Replicas {
			said = append(said, fmt.Sprintf("service %s: undoes `drover scale %[1]s %d`", s.Name, count))
		}
	}
	return said
}

// unscaled is the digest of the files that a bundle was made from.
func unscaled(bundle config.Bundle) string {
	bundle.Scale = nil
	return bundle.Digest()
}
