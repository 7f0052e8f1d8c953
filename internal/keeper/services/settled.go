package services

import (
	"context"

	"drover/internal/config"
	"drover/internal/runner"
)

// Settled reports whether the live members run no other version of these services, and
// one replica of each is ready wherever it has any.
func (s *Services) Settled(ctx context.Context, services []config.Service) bool {
	v, _, err := s.view(ctx)
	for _, service := range services {
		placed, ready := false, false
		for _, m := range v.Members {
			for _, c := range v.Reports[m.ID].Copies {
				if !m.Heard || c.Service != service.Name {
					continue
				}
				if c.Version != service.Version {
					return false
				}
				placed, ready = true, ready || c.State == string(runner.Ready)
			}
		}
		if placed && !ready {
			return false
		}
	}
	return err == nil
}
