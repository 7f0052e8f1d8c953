package jobs

import (
	"time"

	"drover/internal/api"
	"drover/internal/lease"
)

// restoreSlack covers nodes that hear of a restore late, and clocks that differ a little.
const restoreSlack = 2 * time.Second

// adopt makes the record one of the store's era, and reports whether it is.
//
// A restored record may lack runs. So nothing starts until a lease of which it knows nothing
// has run out, and nothing ever starts that was due or waiting before the restore. Meanwhile
// the nodes put back what they remember, and renew the claims that it has.
func (s *step) adopt() bool {
	if s.next.Era == s.Era {
		return true
	}
	if s.next.Format == 0 {
		s.next.Schedule, s.next.Through, s.changed = s.Job.Schedule.String(), s.Now, true
		if !s.Restored {
			s.next.Era = s.Era
			return true
		}
	}
	if s.EraAge < lease.Wait(s.Job.LostAfter)+restoreSlack {
		return false
	}
	s.next.Era, s.changed = s.Era, true
	const why = "the store was restored, and has no record of whether it started"
	if restored := s.Now.Add(restoreSlack - s.EraAge); s.next.Schedule == s.Job.Schedule.String() {
		s.miss(why, func(due time.Time) bool { return !due.After(restored) })
	}
	for _, run := range []*Run{&s.next.Current, &s.next.Asked} {
		if run.State == api.RunWaiting && run.Era != s.Era {
			s.giveUp(run, why)
		}
	}
	return true
}
