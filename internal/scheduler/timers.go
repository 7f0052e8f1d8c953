package scheduler

import "time"

// timers measure how long each condition has held without a break, by this
// node's own clock. No time is ever compared between nodes.
type timers struct {
	now          time.Time
	before, held map[condition]time.Time
	due          *time.Time // when the first of the held conditions will have lasted; zero if all have
}

type condition struct {
	what, node string
	key        Key
	number     int64
}

// next begins a round. A condition that the last round did not ask about is over.
func (t timers) next(now time.Time) timers {
	return timers{now, t.held, map[condition]time.Time{}, new(time.Time)}
}

// lasted notes that a condition holds now, and reports whether it has for d.
func (t timers) lasted(c condition, d time.Duration) bool {
	since, known := t.before[c]
	if !known {
		since = t.now
	}
	t.held[c] = since
	end := since.Add(d)
	if t.now.Before(end) && (t.due.IsZero() || end.Before(*t.due)) {
		*t.due = end
	}
	return !t.now.Before(end)
}

// backOff is first, doubled for every further time up to most.
func backOff(first, most time.Duration, count int) time.Duration {
	return min(most, first<<min(20, max(0, count-1)))
}
