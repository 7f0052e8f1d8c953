package api

import (
	"net/http"
	"time"
)

// The routes of jobs.
var (
	PostJobRun     = Route[JobRequest, JobRun]{http.MethodPost, "/v1/job/run"}
	PostJobCancel  = Route[JobRequest, JobRun]{http.MethodPost, "/v1/job/cancel"}
	PostJobHistory = Route[JobRequest, []JobRun]{http.MethodPost, "/v1/job/history"} // oldest first
)

// JobRequest names a job.
type JobRequest struct {
	Job string `json:"job"`
}

// Job is a job of the config, or one that has left it and still runs.
type Job struct {
	Name     string    `json:"name"`
	Schedule string    `json:"schedule,omitempty"`
	TimeZone string    `json:"time_zone,omitempty"`
	Next     time.Time `json:"next,omitzero"`
	Current  *JobRun   `json:"current,omitempty"`
	Last     *JobRun   `json:"last,omitempty"` // that has ended, or was missed
	// Succeeded is when a run last did.
	Succeeded time.Time `json:"succeeded,omitzero"`
	// Totals count the runs by how they ended. A lost one stays counted as lost.
	Totals   map[RunState]uint64 `json:"totals"`
	Refusals []Unfit             `json:"refusals,omitempty"` // the nodes that take no run of it
}

// JobLoss is what the loss of some nodes would do to a job.
type JobLoss struct {
	Name  string `json:"name"`
	Run   int    `json:"run,omitempty"` // the number of a run that would be cut short
	Stops bool   `json:"stops"`         // no node could start its runs
}

// RunState is where a run is in its life.
type RunState string

// The states of a run.
const (
	RunWaiting   RunState = "waiting" // for a node, for its retry, or for the run before it
	RunRunning   RunState = "running"
	RunUnknown   RunState = "unknown" // it was running, and its node is down or there is no quorum
	RunSucceeded RunState = "succeeded"
	RunFailed    RunState = "failed"
	RunCancelled RunState = "cancelled"
	RunLost      RunState = "lost" // it no longer runs, and nobody knows how it ended
	RunMissed    RunState = "missed"
)

// RunEnds are the states of a run that is over.
func RunEnds() []RunState {
	return []RunState{RunSucceeded, RunFailed, RunCancelled, RunLost, RunMissed}
}

// JobRun is one run of a job, or several in a row that were missed.
type JobRun struct {
	Number int       `json:"number,omitempty"` // none for scheduled runs that were missed
	State  RunState  `json:"state"`
	Reason string    `json:"reason,omitempty"`
	Due    time.Time `json:"due"`
	Manual bool      `json:"manual,omitempty"` // by `drover job run`, at Due
	// Missed counts the runs from Due to LastDue.
	Missed  int       `json:"missed,omitempty"`
	LastDue time.Time `json:"last_due,omitzero"`

	// These are of its latest attempt.
	Attempt    int       `json:"attempt,omitempty"` // from 1
	Node       string    `json:"node,omitempty"`
	Started    time.Time `json:"started,omitzero"`
	Ended      time.Time `json:"ended,omitzero"`
	Warning    string    `json:"warning,omitempty"` // such as a limit that its node cannot set
	ExitStatus *int      `json:"exit_status,omitempty"`
}
