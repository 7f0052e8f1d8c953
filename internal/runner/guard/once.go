package guard

import (
	"path/filepath"
	"time"

	"drover/internal/disk"
	"drover/internal/lease"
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
	// Unstarted says that the program has surely not run.
	Unstarted bool `json:"unstarted,omitempty"`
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

// unseen is the outcome that stands on the disk while the program runs.
func unseen() Outcome {
	return Outcome{Unknown: true, Reason: "its node lost power, or its guard was killed, before it was seen to end"}
}

// recall returns what the disk has of an attempt, if that has been begun or settled.
func recall(dir string) (Outcome, bool) {
	var saved savedOutcome
	if err := disk.Load(filepath.Join(dir, outcomeFile), outcomeFormat, &saved); err != nil {
		return unseen(), true
	}
	return saved.Outcome, saved.Format > 0
}

func (o Outcome) save(dir string) error {
	return disk.Save(filepath.Join(dir, outcomeFile), savedOutcome{outcomeFormat, o})
}

// Settle returns the outcome of the attempt in a folder, where nothing runs. If it has not
// started, it never will, for this reason.
func Settle(dir, reason string) Outcome {
	outcome, known := recall(dir)
	if !known {
		outcome = Outcome{Unstarted: true, Reason: "did not start, as " + reason}
		_ = outcome.save(dir) // a later guard would have no lease either
	}
	return outcome
}

func (l life) attempt(o orders) Outcome {
	dir := o.launch.Folders.Own
	_, known := recall(dir)
	switch {
	case known, o.launch.Once.Cancelled:
		return Settle(dir, "it was cancelled")
	case !o.leased():
		return Settle(dir, "it had no lease")
	}
	if err := unseen().save(dir); err != nil {
		return Outcome{Unstarted: true, Reason: "cannot start: " + err.Error()}
	}
	outcome := l.runOnce(o)
	_ = outcome.save(dir) // the report has it too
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
		outcome.Unstarted = !last.Created
	default:
		outcome.Status = last.Status
	}
	return outcome
}

// end says why the program must end now, if it must. A nil Once has no such reason.
func (once *Once) end(o orders, began lease.Instant) string {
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
