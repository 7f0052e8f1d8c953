package services

import (
	"context"
	"time"
)

const pruneEvery = 10 * time.Second

// prune clears away what removed services have left. Without the store, the node's
// config may be one that the cluster never had.
func (s *Services) prune(context.Context) error {
	standing := s.opts.Control.Standing()
	if !standing.Quorum || !standing.Heard {
		return nil
	}
	return s.runner.Prune(standing.Config.Services)
}
