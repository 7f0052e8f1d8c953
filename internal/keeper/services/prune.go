package services

import (
	"context"
	"slices"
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
	staying := slices.Clone(standing.Config.Services)
	for _, job := range standing.Config.Jobs { // one may have taken a service's name, and so its user
		staying = append(staying, job.AsService())
	}
	return s.runner.Prune(staying)
}
