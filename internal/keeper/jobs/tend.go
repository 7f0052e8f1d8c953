package jobs

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"drover/internal/config"
	"drover/internal/jobs"
	"drover/internal/keeper/control"
	"drover/internal/runner"
	"drover/internal/wakeup"
)

const pruneEvery = 10 * time.Second

// tender is the one loop that acts on the jobs.
type tender struct {
	*Jobs
	tasks    map[string]*task
	era      string
	eraSince time.Duration
	pruned   time.Duration
}

// task is one job on this node.
type task struct {
	name     string
	agent    jobs.Agent
	attempts attempts
}

// round is what one look at all jobs starts from.
type round struct {
	control.Standing
	cluster  Cluster
	fitness  ability
	records  map[string]jobs.Record
	replicas []runner.Replica
}

func newTender(j *Jobs) *tender {
	t := &tender{Jobs: j, tasks: map[string]*task{}}
	for _, w := range j.runner.Remembered() {
		if w.Once != nil {
			t.task(w.Service).attempts[int64(w.Fence)] = w
		}
	}
	return t
}

func (t *tender) task(name string) *task {
	if t.tasks[name] == nil {
		t.tasks[name] = &task{name: name, agent: jobs.Agent{Keeper: t.keeper}, attempts: attempts{}}
	}
	return t.tasks[name]
}

func (t *tender) run(ctx context.Context) {
	for busy := true; ctx.Err() == nil; {
		if busy {
			wakeup.Wait(ctx, t.tending, tick)
		} else {
			wakeup.Wait(ctx, t.tending, pruneEvery)
		}
		busy = t.look(ctx)
	}
}

// look does what is due, and reports whether there is any job.
func (t *tender) look(ctx context.Context) (busy bool) {
	r := round{Standing: t.opts.Control.Standing(), replicas: t.runner.Replicas()}
	r.records = t.records.All(t.opts.Control)
	if r.Quorum && r.Era != t.era {
		t.era, t.eraSince = r.Era, uptime()
	}
	for _, job := range r.Config.Jobs {
		t.task(job.Name)
	}
	for name, record := range r.records {
		t.task(name).agent.Remember(record)
	}
	var live []*task
	for _, task := range t.tasks {
		_, configured := r.Config.Job(task.name)
		if configured || r.records[task.name].Format > 0 || len(task.attempts) > 0 {
			live = append(live, task)
		}
	}
	t.tendAll(ctx, r, live)
	t.runner.Configure(r.Config)
	var wanted []runner.Wanted
	for _, task := range live {
		wanted = slices.AppendSeq(wanted, maps.Values(task.attempts))
	}
	t.runner.Set(wanted)
	t.prune(r)
	return len(live) > 0
}

func (t *tender) tendAll(ctx context.Context, r round, tasks []*task) {
	if !r.Quorum || !r.Heard || len(tasks) == 0 {
		for _, task := range tasks {
			task.agent.Pause()
		}
		return
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	var err error
	if r.cluster, err = t.opts.Cluster(ctx); err != nil {
		return // the node is stopping
	}
	r.fitness = t.fitness(r.Config, r.cluster)
	wakeup.All(tasks, func(_ int, task *task) {
		if err := t.tend(ctx, r, task); err != nil && !errors.Is(err, control.ErrStale) {
			t.opts.Log.Debug("a job will be tried again", "job", task.name, "error", err)
		}
	})
}

// tend asks the store only if this node's copy of the record calls for something.
func (t *tender) tend(ctx context.Context, r round, task *task) error {
	v := t.view(r, task, r.records[task.name])
	if d := task.agent.Decide(v); d.Next == nil && !d.Remove && !task.attempts.due(v) {
		return nil
	}
	record, read, err := records.Fetch(ctx, t.opts.Control, task.name)
	if err != nil || read.Era != r.Era {
		return err
	}
	v = t.view(r, task, record)
	v.Index, v.Behind = read.Index, v.Behind || read.Head.Digest != r.Digest
	d := task.agent.Decide(v)
	switch {
	case d.Remove:
		return records.Remove(ctx, t.opts.Control, task.name, read.Version)
	case d.Next == nil:
		task.attempts.follow(v)
		return nil
	}
	if err := records.Put(ctx, t.opts.Control, task.name, *d.Next, &read.Version); err != nil {
		return err
	}
	t.opts.Event.Record(d.Events...)
	if cluster, err := t.opts.Cluster(ctx); err == nil && cluster.Drained { // a write may take long
		v.Able = false
	}
	if grant, granted := task.agent.Written(v, d); granted {
		task.attempts.take(v, grant)
	}
	return nil
}

func (t *tender) view(r round, task *task, record jobs.Record) jobs.View {
	now, known := t.clock.now()
	v := jobs.View{
		Name: task.name, Record: record, Era: r.Era, EraAge: uptime() - t.eraSince, Restored: r.Restored,
		Now: now, Uptime: uptime(), Node: r.cluster.Self.Name, Held: task.attempts.outcomes(r.replicas),
	}
	if job, configured := r.Config.Job(task.name); configured {
		v.Job, v.Behind, v.Able = &job, !known, r.fitness.config != nil && r.fitness.unable[job.Name] == ""
		v.Unenforced, v.Candidates = r.fitness.unenforced[job.Name], candidates(job, r.cluster)
	}
	return v
}

func candidates(job config.Job, cluster Cluster) (names []string) {
	for _, m := range append([]Member{cluster.Self}, cluster.Others...) {
		if m.Up && job.Where.Matches(m.Labels) {
			names = append(names, m.Name)
		}
	}
	return names
}

// prune deletes the logs of the runs that have left the history.
func (t *tender) prune(r round) {
	if !r.Quorum || !r.Heard || uptime()-t.pruned < pruneEvery {
		return
	}
	t.pruned = uptime()
	t.runner.PruneJobLogs(func(key runner.Key) bool {
		record, recorded := r.records[key.Service]
		if !recorded {
			_, configured := r.Config.Job(key.Service)
			return configured
		}
		return record.Era != r.Era || record.Format > jobs.Format || record.Serial < fenceOf(key) || record.Has(key.Index)
	})
}
