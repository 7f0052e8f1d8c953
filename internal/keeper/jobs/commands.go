package jobs

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"drover/internal/api"
	"drover/internal/config"
	"drover/internal/jobs"
	"drover/internal/keeper/control"
	"drover/internal/notice"
	"drover/internal/phrase"
	"drover/internal/wakeup"
)

// changeWithin bounds a command's tries at a record that others change too.
const changeWithin = 15 * time.Second

// Refusals says, by job, why this node takes no run.
func (j *Jobs) Refusals(self Member, drained bool) map[string]string {
	return j.fitness(j.opts.Control.Standing().Config, Cluster{Self: self, Drained: drained}).unable
}

// sights has the jobs of the config, and then those that have left it and still have a record.
func (j *Jobs) sights(nodes []api.Node) (sights []jobs.Sight) {
	standing, all := j.opts.Control.Standing(), j.records.All(j.opts.Control)
	now, _ := j.clock.now()
	add := func(name string, job *config.Job) {
		sights = append(sights, jobs.Sight{Name: name, Job: job, Record: all[name], Now: now, Quorum: standing.Quorum, Era: standing.Era, Nodes: nodes})
		delete(all, name)
	}
	for _, job := range standing.Config.Jobs {
		add(job.Name, &job)
	}
	for _, name := range slices.Sorted(maps.Keys(all)) {
		add(name, nil)
	}
	return sights
}

// Describe adds the jobs to a status. nodes are all of the cluster's, and refusals
// are by node and then by job.
func (j *Jobs) Describe(status *api.Status, nodes []api.Node, refusals map[string]map[string]string) {
	status.Jobs = []api.Job{}
	for _, sight := range j.sights(nodes) {
		for _, n := range nodes {
			if reason := refusals[n.Name][sight.Name]; reason != "" {
				sight.Refusals = append(sight.Refusals, api.Unfit{Node: n.Name, Reason: reason})
			}
		}
		job, warnings := sight.Describe()
		status.Jobs, status.Warnings = append(status.Jobs, job), append(status.Warnings, warnings...)
	}
}

// History lists a job's runs by when they were due, as this node's copy of the record has them.
func (j *Jobs) History(nodes []api.Node, name string) ([]api.JobRun, error) {
	sight, err := find(j.sights(nodes), name)
	runs := sight.Runs()
	slices.SortStableFunc(runs, func(a, b api.JobRun) int { return a.Due.Compare(b.Due) })
	return runs, err
}

func find(sights []jobs.Sight, name string) (jobs.Sight, error) {
	if i := slices.IndexFunc(sights, func(s jobs.Sight) bool { return s.Name == name }); i >= 0 {
		return sights[i], nil
	}
	names := strings.Join(phrase.Each(sights, func(s jobs.Sight) string { return s.Name }), ", ")
	if names == "" {
		names = "none"
	}
	return jobs.Sight{}, fmt.Errorf("no job is named %q; the config has %s", name, names)
}

// Ask has a job run now, or once its current run is over.
func (j *Jobs) Ask(ctx context.Context, status api.Status, name string) (api.JobRun, error) {
	sight, err := find(j.sights(nil), name)
	if err != nil {
		return api.JobRun{}, err
	} else if sight.Job == nil {
		return api.JobRun{}, fmt.Errorf("%s has left the config", name)
	}
	for _, job := range status.Jobs {
		if why := jobs.NoNode(status.Nodes, job.Refusals); job.Name == name && why != "" {
			return api.JobRun{}, fmt.Errorf("no node can run %s: %s", name, why)
		}
	}
	request := rand.Text()[:12]
	run, err := j.change(ctx, name, func(r jobs.Record, era string) (jobs.Record, api.JobRun, error) {
		return r.Ask(name, request, era, sight.Now)
	})
	if err == nil {
		j.opts.Event(notice.JobAsked, name, fmt.Sprintf("an operator asks for run %d of %s", run.Number, name))
	}
	return run, err
}

// Cancel has a job's current run ended.
func (j *Jobs) Cancel(ctx context.Context, request api.JobRequest) (api.JobRun, error) {
	if _, err := find(j.sights(nil), request.Job); err != nil {
		return api.JobRun{}, err
	}
	return j.change(ctx, request.Job, func(r jobs.Record, _ string) (jobs.Record, api.JobRun, error) { return r.Cancel(request.Job) })
}

// change edits a job's record, and tries again if another node was quicker.
func (j *Jobs) change(ctx context.Context, name string, edit func(r jobs.Record, era string) (jobs.Record, api.JobRun, error)) (api.JobRun, error) {
	ctx, cancel := context.WithTimeout(ctx, changeWithin)
	defer cancel()
	for {
		record, read, err := records.Fetch(ctx, j.opts.Control, name)
		if err != nil {
			return api.JobRun{}, err
		} else if record.Format > jobs.Format {
			return api.JobRun{}, errors.New("a newer drover has written the job's record; ask a node that runs it")
		}
		next, run, err := edit(record, read.Era)
		if err == nil {
			err = records.Put(ctx, j.opts.Control, name, next.Numbered(read.Index), &read.Version)
			if err != nil && !errors.Is(err, control.ErrStale) {
				return run, fmt.Errorf("%w; `drover job history %s` shows whether it has taken effect", err, name)
			}
		}
		again := errors.Is(err, control.ErrStale) || errors.Is(err, jobs.ErrUnready)
		if !again || !wakeup.Sleep(ctx, tick/4) {
			return run, err
		}
	}
}

// Plan says what a config would do to the jobs.
func (j *Jobs) Plan(next *config.Config, labels map[string]config.Labels) []string {
	now, _ := j.clock.now()
	return jobs.Plan(j.opts.Control.Standing().Config, next, labels, now)
}
