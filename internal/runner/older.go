package runner

import "drover/internal/runner/guard"

// A guard outlives an upgrade, and one from before the sandbox would go on
// starting its replica as root. It keeps the run that it has, and is then replaced.

// runsAsRoot reports whether the replica has such a guard, and no `user`.
func (s *slot) runsAsRoot() bool {
	w := s.record.Replica.Workload
	return s.report.Phase != "" && s.report.Protocol < guard.SandboxesFrom && w != nil && w.Sandboxed()
}

// withoutRestart returns a Launch that such a guard cannot start, so that it does
// not get ahead of the order to stop. It logs "there is no user", and then this name.
func withoutRestart(launch *guard.Launch) *guard.Launch {
	if launch != nil {
		launch = new(*launch)
		launch.Workload.User = "of its own under this guard, which a newer one replaces"
	}
	return launch
}

func betweenRuns(phase guard.Phase) bool {
	return phase == guard.Exited || phase == guard.Failed || phase == guard.Waiting
}
