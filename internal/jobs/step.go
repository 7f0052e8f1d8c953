package jobs

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"drover/internal/api"
	"drover/internal/lease"
	"drover/internal/notice"
)

const (
	// longestRetryPause is where the pause between attempts stops doubling.
	longestRetryPause = time.Hour
	// mostPasses is how often a run that a node could not start is offered again, with no retry spent.
	mostPasses = 2
)

// A step is one look at a job.
type step struct {
	View
	agent *Agent
	quiet time.Duration // for how long the current run has not changed

	next    Record
	changed bool
	events  notice.Events
}

func (s *step) holds(run Run) bool { return s.agent.holds(run, s.Held) }

func (s *step) take() {
	decides := !s.Behind && s.Job != nil && s.adopt()
	if decides {
		s.followSchedule()
		s.countMissed()
	}
	s.tellOutcomes()
	s.tendClaim()
	if decides {
		s.tendWaiting()
		s.claim()
	}
	if decides && s.changed {
		s.next.trim(s.Job.History)
	}
}

// tellOutcomes records what has become of this node's attempts.
func (s *step) tellOutcomes() {
	for _, fence := range slices.Sorted(maps.Keys(s.Held)) {
		outcome, lost := s.Held[fence], s.next.lost(fence)
		switch {
		case outcome == nil:
		case s.next.Current.runs(fence):
			s.endAttempt(*outcome)
		case lost >= 0:
			s.amend(&s.next.History[lost], *outcome)
		}
	}
}

func (run *Run) conclude(o Outcome) {
	run.Claim, run.Reason, run.ExitStatus, run.Ended = Claim{}, o.Reason, o.Status, run.Started.Add(o.Took)
	switch {
	case o.Unknown:
		run.State, run.Ended = api.RunLost, time.Time{}
	case o.Status != nil && *o.Status == 0:
		run.State, run.Reason = api.RunSucceeded, ""
	case run.Cancelled:
		run.State = api.RunCancelled
	default:
		run.State = api.RunFailed
	}
}

// endAttempt retries only what is known to have failed: a lost attempt may have done its work.
func (s *step) endAttempt(o Outcome) {
	run := &s.next.Current
	run.conclude(o)
	again := run.State == api.RunFailed && s.Job != nil && run.Era == s.Era
	switch {
	case again && o.Unstarted && run.Passed < mostPasses:
		s.events.Add(notice.JobRetry, s.Name, "%s is passed on: on %s it %s", s.title(*run), run.Node, run.Reason)
		run.Passed++
		run.Attempt--
	case again && run.Attempt <= s.Job.Retries:
		s.events.Add(notice.JobRetry, s.Name, "%s is tried again in %s: attempt %d on %s %s", s.title(*run), s.retryPause(), run.Attempt, run.Node, run.Reason)
	default:
		s.close(run)
		return
	}
	run.State, s.changed, s.quiet = api.RunWaiting, true, 0
}

// amend corrects a lost run, whose node is back.
func (s *step) amend(run *Run, o Outcome) {
	run.conclude(o)
	s.changed = true
	if run.State == api.RunSucceeded && run.Ended.After(s.next.Succeeded) {
		s.next.Succeeded = run.Ended
	}
	if !o.Unknown {
		s.events.Add(notice.JobFound, s.Name, "%s is back, and %s", run.Node, tell(s.Name, run.JobRun))
	}
}

// tendClaim renews this node's claim, or gives up that of a node which has not.
func (s *step) tendClaim() {
	run := &s.next.Current
	switch {
	case run.State != api.RunRunning:
	case s.holds(*run):
		s.changed = s.changed || s.agent.mustRenew(run.Claim, s.Uptime)
	case s.quiet >= lease.Wait(run.Claim.Lease):
		run.State = api.RunLost
		run.Reason = fmt.Sprintf("nothing was heard of it for %s; it no longer runs, and may or may not have finished", run.Claim.Lease)
		s.close(run)
	}
}

// tendWaiting moves on the runs that wait for a node.
func (s *step) tendWaiting() {
	run := &s.next.Current
	if run.State == api.RunWaiting && run.Cancelled {
		run.State = api.RunCancelled
		s.close(run)
	}
	if run.State == api.RunWaiting && s.quiet >= s.retryPause()+s.Job.StartWithin {
		s.giveUp(run, "no node took it within "+s.Job.StartWithin.String())
	}
	if run.State == "" && s.next.Asked.State != "" {
		*run, s.next.Asked = s.next.Asked, Run{}
		s.changed, s.quiet = true, 0
	}
}

// giveUp ends a run that waits.
func (s *step) giveUp(run *Run, why string) {
	if run.Attempt == 0 {
		run.State, run.Reason, run.Missed, run.LastDue = api.RunMissed, why, 1, run.Due
	} else {
		run.State, run.Reason = api.RunFailed, run.Reason+"; it was not tried again, as "+why
	}
	s.close(run)
}

// retryPause is how long the current run waits before its next attempt.
func (s *step) retryPause() time.Duration {
	attempts := s.next.Current.Attempt
	if attempts == 0 {
		return 0
	}
	return min(longestRetryPause, s.Job.RetryAfter<<(attempts-1))
}

// close moves a run that is over into the history.
func (s *step) close(run *Run) {
	s.next.History = append(s.next.History, *run)
	s.count(run.JobRun)
	*run = Run{}
}

// count notes that a run is over. A success is no event, as a job may be due every second.
func (s *step) count(run api.JobRun) {
	s.changed = true
	s.next.Totals[run.State] += uint64(max(1, run.Missed))
	switch run.State {
	case api.RunSucceeded:
		s.next.Succeeded = run.Ended
	case api.RunMissed:
		s.events.Add(notice.JobMissed.Kind(), s.Name, "%s", tell(s.Name, run))
	case api.RunCancelled:
		s.events.Add(notice.JobCancelled, s.Name, "%s", tell(s.Name, run))
	default:
		s.events.Add(notice.JobFailed.Kind(), s.Name, "%s", tell(s.Name, run))
	}
}

func (s *step) title(run Run) string { return title(s.Name, run.JobRun) }
