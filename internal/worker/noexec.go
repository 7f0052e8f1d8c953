package worker

import "drover/internal/config"

// disarm makes each check by a command a plain one, for a node with --no-exec.
// Failing such checks instead would take all backends away.
func disarm(balancers []config.Balancer) {
	for i := range balancers {
		b := &balancers[i]
		for _, check := range b.Checks() {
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
