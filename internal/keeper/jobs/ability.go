package jobs

import (
	"context"
	"time"

	"drover/internal/config"
	"drover/internal/wakeup"
)

// probeEvery is how soon a program that has been installed is noticed.
const probeEvery = 10 * time.Second

// ability is how well this node can run the jobs of a config.
type ability struct {
	config     *config.Config
	unable     map[string]string // by job, why it takes no run
	unenforced map[string]string // by job, the limits that it cannot set
}

func (j *Jobs) probe(ctx context.Context) {
	found := ability{config: j.opts.Control.Standing().Config}
	var programs []config.Service
	for _, job := range found.config.Jobs {
		programs = append(programs, job.AsService())
	}
	if len(programs) > 0 {
		found.unable, found.unenforced = j.runner.Unable(ctx, programs), j.runner.Unenforced(programs)
		has := j.runner.Capacity()
		for _, p := range programs {
			if p.Resources.Memory > has.Memory || p.Resources.MilliCPU > has.MilliCPU {
				found.unable[p.Name] = "it is smaller than the job's `resources`"
			}
		}
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.ability = found
}

// fitness is the ability as of now. Its config is nil until that one has been probed.
func (j *Jobs) fitness(cfg *config.Config, cluster Cluster) ability {
	j.mu.Lock()
	probed := j.ability
	j.mu.Unlock()
	if probed.config != cfg {
		probed = ability{}
		wakeup.Raise(j.probing)
	}
	fit, halted := ability{probed.config, map[string]string{}, probed.unenforced}, j.runner.Halted()
	for _, job := range cfg.Jobs {
		switch {
		case !job.Where.Matches(cluster.Self.Labels):
			fit.unable[job.Name] = "`where` leaves it out"
		case cluster.Drained:
			fit.unable[job.Name] = "it is drained"
		case halted:
			fit.unable[job.Name] = "it is shutting down"
		case probed.unable[job.Name] != "":
			fit.unable[job.Name] = probed.unable[job.Name]
		}
	}
	return fit
}
