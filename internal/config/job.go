package config

import (
	"slices"
	"time"

	"drover/internal/config/cron"
)

// The variables of a job's run, besides those of a replica.
const (
	EnvJob     = "JOB"
	EnvRun     = "RUN"
	EnvAttempt = "ATTEMPT"
	EnvDue     = "DUE"
)

// Job is a program that runs to its end, once in the cluster each time that it is due.
type Job struct {
	Name     string
	Schedule cron.Schedule // empty: only by command
	Where    Selector

	Retries     int
	RetryAfter  time.Duration // before the first retry; it doubles
	Timeout     time.Duration // of each attempt
	StartWithin time.Duration // how late a run may start
	// LostAfter is the lease of an attempt: how long it may go on without a quorum.
	LostAfter time.Duration
	History   int // how many runs that succeeded are kept, and how many others

	Workload
}

// AsService returns the job for code that judges whether a node can run a program.
func (j Job) AsService() Service { return Service{Name: j.Name, Where: j.Where, Workload: j.Workload} }

// Job returns the job with this name.
func (c *Config) Job(name string) (Job, bool) {
	if i := slices.IndexFunc(c.Jobs, func(j Job) bool { return j.Name == name }); i >= 0 {
		return c.Jobs[i], true
	}
	return Job{}, false
}
