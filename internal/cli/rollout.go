package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"drover/internal/api"
)

const (
	// stuckAfter is how long a rollout may be unable to go on while every node is up.
	stuckAfter = 15 * time.Second
	// outageFor is how long it may be so while a node is down or a replica is not ready,
	// either of which may only be restarting.
	outageFor = 2 * time.Minute
)

// A watch follows one service towards its goal. It does no I/O and reads no clock.
type watch struct {
	goal        api.Goal
	api.Rollout // so far

	steadySince, stuckSince time.Time
	returning               bool // replicas start in the good version, which the cluster does not prove again
	restarts                int  // of all replicas, at the last look
}

func newWatch(goal api.Goal) *watch {
	return &watch{goal: goal, Rollout: api.Rollout{Service: goal.Service, Result: api.RolloutUnfinished, Message: "its state is not known"}}
}

func (w *watch) open() bool { return w.Result == api.RolloutUnfinished }

func (w *watch) failed() bool {
	return !w.open() && w.Result != api.RolloutDone && w.Result != api.RolloutCanary
}

// look judges a status from a node that has the goal's revision, or a later one. A service
// that was done is judged again, as it may fail while another rolls out.
func (w *watch) look(status api.Status, now time.Time) {
	var s api.Service
	i := slices.IndexFunc(status.Services, func(s api.Service) bool { return s.Name == w.Service })
	if i >= 0 {
		s = status.Services[i]
	}
	if s.Good == w.goal.Version && w.goal.MinReady > 0 && countUpdated(s) < s.Wanted {
		w.returning, w.goal.Watch = true, w.goal.MinReady
	}
	restarts, failure := 0, ""
	for _, r := range s.Replicas {
		restarts += r.Restarts
		if r.Version == w.goal.Version {
			failure = cmp.Or(failure, r.Failure)
		}
	}
	if restarts != w.restarts { // between two looks
		w.restarts, w.steadySince = restarts, time.Time{}
	}
	steadySince, stuckSince := since(w.steadySince, now), since(w.stuckSince, now)
	w.steadySince, w.stuckSince = time.Time{}, time.Time{}
	stall := func(patience time.Duration, result api.Result, message string) {
		if w.stuckSince = stuckSince; now.Sub(stuckSince) < patience {
			result = api.RolloutUnfinished
		}
		w.end(result, "%s", message)
	}
	nodeDown := slices.ContainsFunc(status.Nodes, func(n api.Node) bool { return n.State == api.NodeDown })
	switch {
	case s.Version != w.goal.Version || s.Settings != w.goal.Settings:
		w.end(api.RolloutSuperseded, "it was changed again, and the cluster is at revision %d", status.Revision)
	case i < 0:
		w.end(api.RolloutDone, "it is removed")
	case s.State == api.ServiceHalted && w.goal.Watch > 0: // the new settings may be its cure
		stall(w.goal.Watch+stuckAfter, api.RolloutHalted, describeHalt(s))
	case s.State == api.ServiceHalted:
		w.end(api.RolloutHalted, "%s", describeHalt(s))
	case w.returning && failure != "":
		stall(w.goal.Watch+stuckAfter, api.RolloutHalted, "its good version fails too: "+failure)
	case s.State == api.ServiceSteady && s.Canary > 0:
		w.end(api.RolloutCanary, "its canary is ready and takes %d%% of the traffic; `drover promote %s` goes on, and `drover rollback --service %[2]s` drops it", s.CanaryShare, s.Name)
	case s.State == api.ServiceSteady && w.goal.Version != "" && (s.Good == s.Version || s.Wanted == 0):
		w.steadySince = steadySince
		if now.Sub(steadySince) < w.goal.Watch {
			w.end(api.RolloutUnfinished, "it has yet to stay ready for %s", w.goal.Watch)
		} else {
			w.end(api.RolloutDone, "%d of %d replicas run version %s", s.Ready, s.Wanted, s.Version)
		}
	case s.State == api.ServiceDegraded && !nodeDown && (s.Reason != "" || slices.ContainsFunc(s.Replicas, isWaiting)):
		stall(stuckAfter, api.RolloutStuck, describeProgress(s))
	case s.State == api.ServiceDegraded:
		stall(outageFor, api.RolloutStuck, describeProgress(s))
	default:
		w.end(api.RolloutUnfinished, "%s", describeProgress(s))
	}
}

func (w *watch) end(result api.Result, format string, args ...any) {
	w.Result, w.Message = result, fmt.Sprintf(format, args...)
}

func since(began, now time.Time) time.Time {
	if began.IsZero() {
		return now
	}
	return began
}

func isWaiting(r api.Replica) bool { return r.State == "waiting" }

func countUpdated(s api.Service) (updated int) {
	for _, r := range s.Replicas {
		if r.State == "ready" && r.Version == s.Version {
			updated++
		}
	}
	return updated
}

func describeHalt(s api.Service) string {
	return fmt.Sprintf("%d of %d replicas are ready; %s", s.Ready, s.Wanted, s.Reason)
}

func describeProgress(s api.Service) string {
	if s.Version == "" {
		return "its replicas are stopping"
	}
	said := fmt.Sprintf("%d of %d replicas are ready in version %s", countUpdated(s), s.Wanted, s.Version)
	if s.State == api.ServiceSteady {
		said += ", and have yet to stay so for `min_ready`"
	}
	return strings.Join(append([]string{said}, serviceNotes(s)...), "; ")
}
