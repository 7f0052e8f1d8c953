package jobs

import (
	"slices"
	"time"

	"drover/internal/api"
	"drover/internal/config"
)

const (
	// mostCounted bounds the work after a long outage, or a jump of the clocks.
	mostCounted = 100_000
	// leapAfter is how far ahead the clocks must have been for the schedule to follow them back.
	leapAfter = time.Hour
	keptSpans = 8
	// promptly is how soon a working cluster notes that a run was missed.
	promptly = 2 * time.Second
)

// followSchedule begins a new schedule now, and undoes a leap once the clocks are back in it.
func (s *step) followSchedule() {
	leap := s.next.Leap
	switch schedule := s.Job.Schedule.String(); {
	case s.next.Schedule != schedule:
		s.next.Schedule, s.next.Through, s.changed = schedule, latest(s.Now, s.next.Through), true
	case leap.has(s.Now) && s.next.Through.Sub(s.Now) > leapAfter:
		earlier := s.next.Spent[max(0, len(s.next.Spent)-keptSpans):]
		s.next.Spent = append(slices.Clone(earlier), Span{leap.To, s.next.Through})
		s.next.Through, s.next.Leap, s.changed = s.Now, Span{}, true
	}
}

// deadline is until when a run may start: no longer than until the next is due.
func deadline(job *config.Job, due time.Time) time.Time {
	late, next := due.Add(job.StartWithin), job.Schedule.Next(due)
	if !next.IsZero() && next.Before(late) {
		return next
	}
	return late
}

// countMissed records the runs that may no longer start.
func (s *step) countMissed() {
	first := s.Job.Schedule.Next(s.next.Through)
	if first.IsZero() || first.After(s.Now) {
		return
	}
	why := "no node took it in time"
	if s.Now.Sub(deadline(s.Job, first)) > promptly {
		why = "the store had no quorum, no node was up, or the clocks jumped"
	} else if s.next.Current.State != "" {
		why = s.title(s.next.Current) + " was not over"
	}
	s.miss(why, func(due time.Time) bool { return !deadline(s.Job, due).After(s.Now) })
	s.miss("the clocks have been ahead, and passed this time then", func(due time.Time) bool {
		return !due.After(s.Now) && slices.ContainsFunc(s.next.Spent, func(span Span) bool { return span.has(due) })
	})
}

// miss records the next runs as missed, as far as over says so.
func (s *step) miss(why string, over func(due time.Time) bool) {
	missed, from := api.JobRun{State: api.RunMissed, Reason: why}, s.next.Through
	for due := s.Job.Schedule.Next(from); !due.IsZero() && over(due); due = s.Job.Schedule.Next(s.next.Through) {
		if missed.Missed == 0 {
			missed.Due = due
		}
		missed.Missed++
		missed.LastDue, s.next.Through = due, due
		if skipTo := s.Now.Add(-s.Job.StartWithin); missed.Missed == mostCounted && skipTo.After(due) {
			s.next.Through, missed.Reason = skipTo, why+"; there were more than are counted"
		}
	}
	if missed.Missed == 0 {
		return
	}
	if s.next.Through.Sub(from) > leapAfter {
		s.next.Leap = Span{from, s.next.Through}
	}
	s.count(missed)
	if last := len(s.next.History) - 1; last >= 0 {
		if earlier := &s.next.History[last]; earlier.Number == 0 && earlier.Reason == missed.Reason && earlier.LastDue.Equal(from) {
			earlier.Missed, earlier.LastDue = earlier.Missed+missed.Missed, missed.LastDue
			return
		}
	}
	s.next.History = append(s.next.History, Run{JobRun: missed})
}
