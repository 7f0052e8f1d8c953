package scheduler

import "time"

// timers measure how long each condition has held without a break, by this
// node's own clock. No time is ever compared between nodes.
type timers struct {
	now          time.Time
	before, held map[condition]time.Time
}

type condition struct {
	what, node string
	key        Key
	number     int64
}

// next begins a round. A condition that the last round did not ask about is over.
func (t timers) next(now time.Time) timers {
	return timers{now, t.held, map[condition]time.Time{}}
}

// lasted notes that a condition holds now, and reports whether it has for d.
func (t timers) lasted(c condition, d time.Duration) bool {
	since, known := t.before[c]
	if !known {
		since = t.now
	}
	t.held[c] = since
	return t.now.Sub(since) >= d
}

// backOff is first, doubled for every further time up to most.
func backOff(first, most time.Duration, count int) time.Duration {
	return min(most, first<<min(20, max(0, count-1)))
}
