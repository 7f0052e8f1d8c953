package runner

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"drover/internal/runner/guard"
	"drover/internal/wakeup"
)

// haltFile in the data folder tells the keeper to stop its replicas and start none.
// The next keeper removes it.
const haltFile = "replicas-stopped"

const (
	haltedReason = "its node's replicas have been stopped, as for a shutdown, until drover starts again there"
	haltPoll     = time.Second
	// haltSlack is for a keeper to notice the halt, and for a guard to tidy up.
	haltSlack = time.Minute
)

// halted looks for the haltFile, and wakes the slots when it has appeared.
func (r *Runner) halted() bool {
	_, err := os.Stat(filepath.Join(r.opts.DataDir, haltFile))
	halted := err == nil
	if r.halting.Swap(halted) != halted {
		r.mu.Lock()
		defer r.mu.Unlock()
		for _, s := range r.slots {
			s.poke()
		}
	}
	return halted
}

// Halt stops the replicas and jobs in a data folder, each with its stop_timeout, and
// returns how many it has seen end. If a keeper runs, that drains them first.
func Halt(ctx context.Context, dataDir string, keeperRuns bool) (stopped int, err error) {
	// On a disk that takes no file, the replicas still get their stop.
	unmarked := os.WriteFile(filepath.Join(dataDir, haltFile), nil, 0o600)
	var dirs []string
	for _, parent := range []string{replicasDir, jobRunsDir} {
		for _, key := range keysIn(filepath.Join(dataDir, parent)) {
			dirs = append(dirs, filepath.Join(dataDir, parent, key.folder()))
		}
	}
	ran, failures := make([]bool, len(dirs)), make([]error, len(dirs))
	wakeup.All(dirs, func(i int, dir string) {
		ran[i], failures[i] = haltOne(ctx, dir, keeperRuns && unmarked == nil)
	})
	for i, dir := range dirs {
		if failures[i] != nil {
			failures[i] = fmt.Errorf("%s: %w", filepath.Base(dir), failures[i])
		} else if ran[i] {
			stopped++
		}
	}
	if keeperRuns && unmarked != nil {
		failures = append(failures, fmt.Errorf("the node will start its replicas again: %w", unmarked))
	}
	return stopped, errors.Join(failures...)
}

func haltOne(ctx context.Context, dir string, drains bool) (ran bool, err error) {
	conn, err := dial(dir, func() {})
	if conn == nil {
		return false, err
	}
	defer conn.close()
	drainTimeout, stopTimeout := time.Duration(0), time.Hour
	if rec, err := readRecord(dir); err == nil && rec.Replica.Workload != nil {
		drainTimeout, stopTimeout = rec.Replica.Workload.DrainTimeout, rec.Replica.Workload.StopTimeout
	}
	if drains {
		wakeup.Wait(ctx, conn.over, drainTimeout+5*haltPoll)
	}
	conn.send(guard.Order{Stop: true})
	wakeup.Wait(ctx, conn.over, stopTimeout+haltSlack)
	if !wakeup.Closed(conn.over) {
		return true, errors.New("it has not ended")
	}
	return true, nil
}
