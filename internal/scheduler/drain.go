package scheduler

import (
	"cmp"
	"slices"

	"drover/internal/api"
	"drover/internal/placement"
)

// Obstacles lists the services that cannot spare their replicas on a node.
func (s *Scheduler) Obstacles(v View, node string) (obstacles []api.Obstacle) {
	if v.Idle() {
		return nil
	}
	r := s.look(v)
	if !r.Quorum {
		return r.frozenOn(node)
	}
	if r.paused != "" && len(r.frozenOn(node)) > 0 {
		return []api.Obstacle{{Reason: "nothing is scheduled while " + r.paused, Passing: true}}
	}
	for _, o := range placement.Obstacles(r.state, node) {
		reason := sayNote(placement.Note{Text: o.Reason, Refusals: o.Refusals})
		obstacles = append(obstacles, api.Obstacle{Service: o.Service, Reason: reason, Passing: o.Passing})
	}
	return obstacles
}

func (r *round) frozenOn(node string) []api.Obstacle {
	i := slices.IndexFunc(r.Schedule.Assignments, func(a Assignment) bool { return a.Runs() && cmp.Or(r.names[a.ID], a.Name) == node })
	if i < 0 {
		return nil
	}
	a := r.Schedule.Assignments[i]
	return []api.Obstacle{{Service: a.Service, Reason: a.replica() + " cannot leave: " + r.paused}}
}
