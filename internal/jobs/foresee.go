package jobs

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	"drover/internal/api"
	"drover/internal/config"
)

// Plan says what another config would do to the jobs. labels are those that the nodes would have.
func Plan(before, after *config.Config, labels map[string]config.Labels, now time.Time) (said []string) {
	say := func(job config.Job, format string, args ...any) {
		said = append(said, "job "+job.Name+": "+fmt.Sprintf(format, args...))
	}
	for _, job := range after.Jobs {
		was, known := before.Job(job.Name)
		switch next := job.Schedule.Next(now); {
		case known && was.Schedule.String() == job.Schedule.String():
		case next.IsZero():
			say(job, "runs only by `drover job run`")
		default:
			say(job, "runs next at %s", next.In(job.Schedule.Zone).Format("2006-01-02 15:04:05 MST"))
		}
		if !slices.ContainsFunc(slices.Collect(maps.Values(labels)), job.Where.Matches) {
			say(job, "cannot run, as `where` allows no node")
		}
		was.Schedule = job.Schedule
		if known && !reflect.DeepEqual(was, job) {
			say(job, "changes from its next attempt on; one that is under way goes on as it is")
		}
	}
	for _, job := range before.Jobs {
		if _, stays := after.Job(job.Name); !stays {
			say(job, "is removed with its history and logs, once an attempt that is under way has ended")
		}
	}
	return said
}

// WhatIf lists the jobs that the loss of some nodes would touch. quorum says whether the store would keep one.
func WhatIf(status api.Status, lost []string, quorum bool) (losses []api.JobLoss) {
	left := slices.DeleteFunc(slices.Clone(status.Nodes), func(n api.Node) bool { return slices.Contains(lost, n.Name) })
	for _, job := range status.Jobs {
		loss := api.JobLoss{Name: job.Name, Stops: !quorum || NoNode(left, job.Refusals) != ""}
		if run := job.Current; run != nil && run.State == api.RunRunning && (!quorum || slices.Contains(lost, run.Node)) {
			loss.Run = run.Number
		}
		if loss.Stops || loss.Run > 0 {
			losses = append(losses, loss)
		}
	}
	return losses
}
