package scheduler

import (
	"fmt"

	"drover/internal/api"
	"drover/internal/config"
	"drover/internal/phrase"
)

// shareOf is a copy's Assignment.Canary. A canary whose version is no longer wanted keeps
// its share until it stops, so that dropping it does not first give it more.
func (r *round) shareOf(a Assignment) int {
	switch s := r.services[a.Service]; {
	case a.Version == s.Version && r.canary(s) > 0:
		return s.Canary.Share
	case a.Version == s.Version, a.Version == r.good[s.Name].Version:
		return 0
	}
	return a.Canary
}

// succeeding is the Former of a version that takes g's place.
func (g Good) succeeding(version string) string {
	program, _ := config.SplitVersion(version)
	if own, _ := config.SplitVersion(g.Version); own == program {
		return g.Former
	}
	return g.Version
}

func (r *round) describeCanary(s config.Service, d *api.Service) {
	d.CanaryShare, d.Former = s.Canary.Share, r.good[s.Name].Former
	if d.Canary > 0 && d.State != api.ServiceHalted {
		d.Notes = append(d.Notes, fmt.Sprintf("%s: version %s waits at %s", s.Name, s.Version, sayCanary(s)))
	}
}

func sayCanary(s config.Service) string {
	return fmt.Sprintf("a canary of %s with %d%% of the traffic, until `drover promote %s`", phrase.Count(s.Canary.Replicas, "replica"), s.Canary.Share, s.Name)
}
