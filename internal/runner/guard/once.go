package guard

import (
	"path/filepath"
	"time"

	"drover/internal/disk"
)

// Once makes a Launch the attempt of a job: its program starts at most once,
// whatever becomes of the guard or the machine.
type Once struct {
	Timeout   time.Duration     `json:"timeout"`
	Variables map[string]string `json:"variables,omitempty"` // besides a replica's
	// Cancelled ends the program, and leaves the guard to tell the Outcome.
	Cancelled bool `json:"cancelled,omitempty"`
}

// Outcome is what became of a program that starts once. Nothing of it runs any more.
type Outcome struct {
	// Unknown says that it may have started, and that nobody saw it end.
	Unknown bool `json:"unknown,omitempty"`
	// Status is that with which it exited, unless it was told to end.
	Status *int          `json:"status,omitempty"`
	Reason string        `json:"reason"`
	Took   time.Duration `json:"took,omitempty"`
}

// The file is on the disk before the program starts, and is replaced when that ends.
const (
	outcomeFile   = "outcome.json"
	outcomeFormat = 1
)

type savedOutcome struct {
	Format int `json:"format"`
	Outcome
}

// liveOnce returns when the guard is to stop.
func (l life) liveOnce() {
	if o := l.orders(); !o.stop {
		outcome := l.attempt(o)
		l.tell(func(r *Report) { r.Phase, r.Outcome = Finished, &outcome })
	}
	for !l.orders().stop {
		<-l.wake
	}
}

func (l life) attempt(o orders) Outcome {
	path := filepath.Join(o.launch.Folders.Own, outcomeFile)
	unknown := Outcome{Unknown: true, Reason: "its node lost power, or its guard was killed, before it was seen to end"}
	var saved savedOutcome
	if err := disk.Load(path, outcomeFormat, &saved); err != nil {
		return unknown
	} else if saved.Format > 0 {
		return saved.Outcome
	}
	outcome := Outcome{Reason: "did not start, as it was cancelled or had no lease"}
	if o.leased() && !o.launch.Once.Cancelled {
		if err := disk.Save(path, savedOutcome{outcomeFormat, unknown}); err != nil {
			return Outcome{Reason: "cannot start: " + err.Error()}
		}
		outcome = l.runOnce(o)
	}
	_ = disk.Save(path, savedOutcome{outcomeFormat, outcome}) // the report has it too
	return outcome
}

func (l life) runOnce(o orders) Outcome {
	began := Now()
	ordered := l.run(o)
	var last Report
	l.tell(func(r *Report) { last = *r })
	outcome := Outcome{Reason: last.Reason, Took: time.Duration(Now() - began)}
	switch {
	case ordered:
		outcome.Reason = "was stopped, as " + last.Reason
	case last.Phase == Failed:
		outcome.Reason = "cannot start: " + last.Reason
	default:
		outcome.Status = last.Status
	}
	return outcome
}

// end says why the program must end now, if it must. A nil Once has no such reason.
func (once *Once) end(o orders, began Instant) string {
	switch {
	case once == nil:
		return ""
	case once.Cancelled:
		return "it was cancelled"
	case Now() >= began.Add(once.Timeout):
		return "it reached its timeout of " + once.Timeout.String()
	case o.stop:
		return "its guard was told to end"
	}
	return ""
}
