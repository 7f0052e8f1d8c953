package api

import (
	"fmt"
	"slices"
	"strings"
)

// RefuseDrain is the error of a drain that would take a service down.
func RefuseDrain(node string, obstacles []Obstacle) error {
	return fmt.Errorf("cannot drain %s: %s; try again when another replica can take over, or force the drain to accept the outage",
		node, SayObstacles(obstacles))
}

// SayObstacles puts obstacles on one line.
func SayObstacles(obstacles []Obstacle) string {
	var reasons []string
	for _, o := range obstacles {
		reasons = append(reasons, o.Reason)
	}
	return strings.Join(reasons, "; ")
}

// ServicesOn lists the services that have a replica on a node, other than one that waits.
func (s Status) ServicesOn(node string) (services []Service) {
	for _, service := range s.Services {
		if slices.ContainsFunc(service.Replicas, func(r Replica) bool { return r.Node == node && r.State != "waiting" }) {
			services = append(services, service)
		}
	}
	return services
}
