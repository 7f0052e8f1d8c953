package runner

import (
	"iter"
	"os"
	"path/filepath"

	"drover/internal/runner/guard"
)

// A runner of jobs has folders of its own. So a keeper that knows no jobs never takes
// an attempt for a replica, which it would start again. A Key's Index is the run's number.
const (
	jobRunsDir = "job-runs" // KEY: goes with the attempt
	jobLogsDir = "job-logs" // KEY: stays while the run is in its job's history
)

func (o Options) slotsDir() string {
	if o.Jobs {
		return jobRunsDir
	}
	return replicasDir
}

// allLogs yields the folders of the logs of replicas and of jobs.
func allLogs(dataDir string) iter.Seq2[Key, string] {
	return func(yield func(Key, string) bool) {
		for _, parent := range []string{logsDir, jobLogsDir} {
			for _, key := range keysIn(filepath.Join(dataDir, parent)) {
				if !yield(key, filepath.Join(dataDir, parent, key.folder())) {
					return
				}
			}
		}
	}
}

// PruneJobLogs deletes the logs of the ended attempts that keep refuses.
func (r *Runner) PruneJobLogs(keep func(Key) bool) {
	parent := filepath.Join(r.opts.DataDir, jobLogsDir)
	for _, key := range keysIn(parent) {
		r.mu.Lock()
		present := r.slots[key] != nil
		r.mu.Unlock()
		if !present && !keep(key) {
			os.RemoveAll(filepath.Join(parent, key.folder()))
		}
	}
}

// Halted reports whether the node has stopped its replicas and jobs, as for a shutdown.
func (r *Runner) Halted() bool { return r.halted() }

// settle adds the outcome to the state of an attempt that cannot have a guard. It then
// never gets one, as another node may take the run. A replica's state stays as it is.
func (s *slot) settle(state Replica, why string) Replica {
	if s.runner.opts.Jobs && !s.untidy {
		state.Outcome = new(guard.Settle(s.dir, why))
		s.settled = state
	}
	return state
}
