package jobs

import (
	"strconv"
	"time"

	"drover/internal/config"
	"drover/internal/jobs"
	"drover/internal/lease"
	"drover/internal/runner"
	"drover/internal/runner/guard"
)

// attempts are what the runner has of one job, by fence. One stays until its outcome is
// in the record, and never comes back.
type attempts map[int64]runner.Wanted

func fenceOf(key runner.Key) int64 {
	fence, _ := strconv.ParseInt(key.Version, 10, 64) // 0 for a folder that is not ours
	return fence
}

func (as attempts) outcomes(replicas []runner.Replica) map[int64]*jobs.Outcome {
	held := map[int64]*jobs.Outcome{}
	for fence, w := range as {
		held[fence] = nil
		for _, r := range replicas {
			if r.Key == w.Key && r.Outcome != nil {
				held[fence] = new(jobs.Outcome(*r.Outcome))
			}
		}
	}
	return held
}

// take starts an attempt, or extends its lease.
func (as attempts) take(v jobs.View, grant jobs.Grant) {
	run := grant.Run
	w, held := as[run.Claim.Fence]
	if !held && v.Job == nil {
		return // its program is gone, so its claim runs out
	}
	if !held {
		w = runner.Wanted{
			Key:      runner.Key{Service: v.Name, Index: run.Number, Version: strconv.FormatInt(run.Claim.Fence, 10)},
			Workload: &v.Job.Workload, Count: 1, Fence: uint64(run.Claim.Fence),
			Once: &guard.Once{Timeout: v.Job.Timeout, Cancelled: run.Cancelled || grant.Declined, Variables: map[string]string{
				config.EnvJob: v.Name, config.EnvRun: strconv.Itoa(run.Number), config.EnvAttempt: strconv.Itoa(run.Attempt),
				config.EnvDue: run.Due.UTC().Format(time.RFC3339),
			}},
		}
	}
	w.Lease = lease.End(grant.Until)
	as[run.Claim.Fence] = w
}

// due reports whether follow has anything to do.
func (as attempts) due(v jobs.View) bool {
	for fence, w := range as {
		if v.Done(fence) || v.Unwanted(fence) && !w.Once.Cancelled {
			return true
		}
	}
	return false
}

// follow ends the attempts that a record from a quorum does not want, and drops those of which it has heard all.
func (as attempts) follow(v jobs.View) {
	for fence, w := range as {
		if v.Done(fence) {
			delete(as, fence)
		} else if v.Unwanted(fence) {
			w.Once = new(*w.Once)
			w.Once.Cancelled = true
			as[fence] = w
		}
	}
}
