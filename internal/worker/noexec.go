package worker

import "drover/internal/config"

// disarm makes each check by a command a plain one, for a node with --no-exec.
// Failing such checks instead would take all backends away.
func disarm(balancers []config.Balancer) {
	for i := range balancers {
		b := &balancers[i]
		checks := []*config.Check{&b.Check}
		for j := range b.Routes {
			checks = append(checks, &b.Routes[j].Check)
		}
		for _, check := range checks {
			if check.Kind != config.CheckCommand {
				continue
			}
			check.Kind, check.Command = config.CheckTCP, nil
			if b.Mode == config.ModeUDP {
				check.Kind = config.CheckUDP
			}
		}
	}
}
