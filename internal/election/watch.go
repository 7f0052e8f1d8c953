package election

import "time"

// watch times the silence of one source of news.
type watch struct {
	alive    bool
	heard    time.Time
	interval time.Duration // after heard, when the next word is due
	leisure  time.Duration // how much longer than that nobody worries
	asks     int           // unanswered
	asked    time.Time
}

func (w *watch) hear(at time.Time, interval time.Duration) {
	*w = watch{alive: true, heard: at, interval: interval}
}

func (w *watch) suspectAt(t Timing) time.Time { return w.heard.Add(w.interval + w.leisure + t.slack()) }

func (w *watch) deadAt(t Timing) time.Time { return w.heard.Add(w.interval + w.leisure + t.grace()) }

func (w *watch) suspect(now time.Time, t Timing) bool {
	return w.alive && !now.Before(w.suspectAt(t))
}

// advance reports whether it is time to ask, or whether the source just died.
func (w *watch) advance(now time.Time, t Timing) (ask, died bool) {
	if !w.alive || now.Before(w.wake(t)) {
		return false, false
	}
	if w.asks >= asksBeforeDead && !now.Before(w.deadAt(t)) {
		w.alive = false
		return false, true
	}
	w.asks++
	w.asked = now
	return true, false
}

// wake is when advance next has something to do for a live source.
func (w *watch) wake(t Timing) time.Time {
	if w.asks == 0 {
		return w.suspectAt(t)
	}
	next := w.asked.Add(t.askEvery())
	if w.asks > asksBeforeDead && w.deadAt(t).After(w.asked) {
		return earlier(next, w.deadAt(t))
	}
	return next
}

func earlier(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}

func within(now, at time.Time, d time.Duration) bool { return !at.IsZero() && now.Sub(at) < d }
