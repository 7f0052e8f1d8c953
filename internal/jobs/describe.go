package jobs

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"drover/internal/api"
	"drover/internal/config"
	"drover/internal/notice"
	"drover/internal/phrase"
)

const (
	// warnFor is how long a missed run is warned of, even if later ones succeed.
	warnFor = 10 * time.Minute
	// recordedWithin is how long the nodes get to record that a run was missed.
	recordedWithin = 10 * time.Second
	// aheadAfter is how far the clocks may be set back without a warning.
	aheadAfter = time.Minute
)

// Sight is a job as a status has it.
type Sight struct {
	Name     string
	Job      *config.Job // nil: it has left the config
	Record   Record
	Now      time.Time
	Quorum   bool
	Era      string
	Nodes    []api.Node
	Refusals []api.Unfit
}

// Runs lists the history, and then the runs that are not over.
func (v Sight) Runs() []api.JobRun {
	runs := []api.JobRun{}
	for _, run := range v.Record.all() {
		down := slices.ContainsFunc(v.Nodes, func(n api.Node) bool { return n.Name == run.Node && n.State == api.NodeDown })
		switch {
		case run.State == api.RunWaiting && v.Record.Era != v.Era && v.Quorum:
			run.Reason = "the store has been restored, and a run from before that may not have ended yet"
		case run.State != api.RunRunning:
		case down:
			run.State, run.Reason = api.RunUnknown, "its node is down"
		case !v.Quorum:
			run.State, run.Reason = api.RunUnknown, "the store has no quorum"
		}
		runs = append(runs, run.JobRun)
	}
	return runs
}

// Describe returns the job, and what is amiss with it.
func (v Sight) Describe() (api.Job, notice.Warnings) {
	r := v.Record.clone()
	job := api.Job{Name: v.Name, Succeeded: r.Succeeded, Totals: r.Totals, Refusals: v.Refusals}
	runs := v.Runs()
	if over := len(r.History); over < len(runs) {
		job.Current = &runs[over]
	}
	if over := len(r.History); over > 0 {
		job.Last = &runs[over-1]
	}
	if v.Job == nil {
		return job, nil
	}
	if s := v.Job.Schedule; s.Text != "" {
		job.Schedule, job.TimeZone, job.Next = s.Text, s.Zone.String(), s.Next(latest(v.Now, r.Through))
	}
	warnings := v.warnings(job.Next)
	for i := range warnings {
		warnings[i].Subject = v.Name
	}
	return job, warnings
}

func (v Sight) warnings(next time.Time) (warnings notice.Warnings) {
	var ran, missed api.JobRun
	ranSince := false
	for _, run := range v.Record.History {
		switch run.State {
		case api.RunMissed:
			missed, ranSince = run.JobRun, false
		case api.RunCancelled:
		default:
			ran, ranSince = run.JobRun, true
		}
	}
	if ran.State == api.RunFailed || ran.State == api.RunLost {
		warnings.Add(notice.JobFailed, "%s", tell(v.Name, ran))
	}
	due := v.Job.Schedule.Next(v.Record.Through)
	unrecorded := v.Record.Schedule == v.Job.Schedule.String() && !due.IsZero() && v.Now.After(due)
	switch {
	case unrecorded && !v.Quorum:
		warnings.Add(notice.JobMissed, "%s was due at %s, and this node has no quorum to start it or to learn that it ran", v.Name, stamp(due))
	case unrecorded && v.Now.Sub(deadline(v.Job, due)) > recordedWithin:
		warnings.Add(notice.JobMissed, "%s was due at %s, and no node has recorded a start", v.Name, stamp(due))
	case missed.State != "" && (!ranSince || v.Now.Sub(missed.LastDue) < warnFor):
		warnings.Add(notice.JobMissed, "%s", tell(v.Name, missed))
	}
	if !next.IsZero() && v.Record.Through.Sub(v.Now) > aheadAfter {
		warnings.Add(notice.JobBlocked, "the clocks have been set back; %s runs next at %s, so that no run starts twice", v.Name, stamp(next))
	}
	if why := NoNode(v.Nodes, v.Refusals); why != "" {
		warnings.Add(notice.JobBlocked, "no node can run %s: %s", v.Name, why)
	}
	return warnings
}

// NoNode gives the reasons if every node that is up refuses a job.
func NoNode(nodes []api.Node, refusals []api.Unfit) string {
	for _, n := range nodes {
		if n.State != api.NodeDown && !slices.ContainsFunc(refusals, func(u api.Unfit) bool { return u.Node == n.Name }) {
			return ""
		}
	}
	groups := phrase.Gather(refusals, func(u api.Unfit) (string, string) { return u.Node, u.Reason })
	return strings.Join(phrase.Each(groups, func(g phrase.Group[api.Unfit]) string { return g.List() + ": " + g.Text }), "; ")
}

func latest(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

func stamp(t time.Time) string { return t.UTC().Format("2006-01-02 15:04:05 UTC") }

func title(job string, run api.JobRun) string { return fmt.Sprintf("run %d of %s", run.Number, job) }

// tell says how a run has ended.
func tell(job string, run api.JobRun) string {
	switch {
	case run.Missed > 1:
		return fmt.Sprintf("%s missed %d runs, due from %s to %s: %s", job, run.Missed, stamp(run.Due), stamp(run.LastDue), run.Reason)
	case run.Missed == 1:
		return fmt.Sprintf("%s missed the run due at %s: %s", job, stamp(run.Due), run.Reason)
	case run.State == api.RunLost:
		return fmt.Sprintf("%s was lost on %s: %s", title(job, run), run.Node, run.Reason)
	case run.State == api.RunCancelled:
		return title(job, run) + " was cancelled"
	case run.State == api.RunFailed:
		return fmt.Sprintf("%s failed on %s after %s: %s", title(job, run), run.Node, phrase.Count(run.Attempt, "attempt"), run.Reason)
	}
	return title(job, run) + " succeeded"
}
