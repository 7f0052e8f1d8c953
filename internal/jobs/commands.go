package jobs

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"drover/internal/api"
)

// ErrUnready is the failure of a command that comes before the job's first record.
var ErrUnready = errors.New("the job is not in the store yet; try again")

// Ask adds a run that is to start once the current one is over. The same request again adds none.
func (r Record) Ask(job, request, era string, now time.Time) (Record, api.JobRun, error) {
	runs := r.all()
	if i := slices.IndexFunc(runs, func(run Run) bool { return run.Request == request }); i >= 0 {
		return r, runs[i].JobRun, nil
	}
	switch {
	case r.Format == 0:
		return r, api.JobRun{}, ErrUnready
	case r.Asked.State != "":
		return r, api.JobRun{}, fmt.Errorf("%s has been asked for already, and has not started yet", title(job, r.Asked.JobRun))
	}
	r.Runs++
	r.Asked = Run{JobRun: api.JobRun{Number: r.Runs, State: api.RunWaiting, Due: now, Manual: true}, Era: era, Request: request}
	return r, r.Asked.JobRun, nil
}

// Cancel has the current run ended, with no retry.
func (r Record) Cancel(job string) (Record, api.JobRun, error) {
	run := &r.Current
	if run.State == "" {
		run = &r.Asked
	}
	if run.State == "" {
		return r, api.JobRun{}, fmt.Errorf("%s has no run under way", job)
	}
	run.Cancelled = true
	return r, run.JobRun, nil
}
