package jobs

import (
	"crypto/sha256"
	"fmt"
	"time"

	"drover/internal/api"
)

// Nodes take turns at a claim, so that runs are spread and few nodes write in vain.
const (
	turn     = 200 * time.Millisecond
	lastTurn = 3
)

// offer is an attempt that waits for a node.
type offer struct {
	number, tries int
	due           int64
}

// claim takes the next attempt, if there is one and it is this node's turn.
func (s *step) claim() {
	run := s.next.Current
	switch due := s.Job.Schedule.Next(s.next.Through); {
	case run.State == api.RunWaiting && s.quiet >= s.retryPause():
	case run.State == "" && !due.IsZero() && !due.After(s.Now):
		run.Number, run.Due = s.next.Runs+1, due
	default:
		return
	}
	o := offer{run.Number, run.Attempt + run.Passed, run.Due.Unix()}
	wait := s.wait(o, run.Node)
	if run.State == "" {
		wait = min(wait, deadline(s.Job, run.Due).Sub(run.Due)/2)
	}
	if s.agent.offered.lasted(o, s.Uptime) < wait || !s.Able {
		return
	}
	if run.State == "" {
		s.next.Runs, s.next.Through = run.Number, run.Due
	}
	run.State, run.Attempt, run.Node, run.Era = api.RunRunning, run.Attempt+1, s.Node, s.Era
	run.Started, run.Ended, run.Reason, run.ExitStatus = s.Now, time.Time{}, "", nil
	run.Warning = s.Unenforced
	run.Claim = Claim{Fence: s.next.Numbered(s.Index).Serial, Keeper: s.agent.Keeper, Lease: s.Job.LostAfter}
	s.next.Current, s.changed = run, true
}

// wait is how long this node leaves an offer to the others. One that cannot set the job's
// limits comes after them all, and so does the one on which the last attempt has failed.
func (s *step) wait(o offer, failedOn string) time.Duration {
	lot := func(node string) string {
		sum := sha256.Sum256(fmt.Append(nil, s.Name, o, node))
		return string(sum[:])
	}
	if (s.Node == failedOn || s.Unenforced != "") && len(s.Candidates) > 1 {
		return 2 * lastTurn * turn
	}
	own, ahead := lot(s.Node), 0
	for _, node := range s.Candidates {
		if node != failedOn && lot(node) < own {
			ahead++
		}
	}
	return time.Duration(min(ahead, lastTurn)) * turn
}
