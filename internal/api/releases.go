package api

import (
	"fmt"
	"net/http"
	"time"
)

// The routes of releases.
var (
	PostRestart = Route[ReleaseRequest, Applied]{http.MethodPost, "/v1/restart"}
	PostPromote = Route[ReleaseRequest, Applied]{http.MethodPost, "/v1/promote"}
	// PostRollbackService is apart from PostRollback, which an earlier release would carry out for all.
	PostRollbackService = Route[ServiceRollbackRequest, Applied]{http.MethodPost, "/v1/rollback/service"}
	PostGoals           = Route[GoalsRequest, []Goal]{http.MethodPost, "/v1/goals"}
)

// ReleaseRequest names the service to restart or promote.
type ReleaseRequest struct {
	Service string `json:"service"`
	Base    *int64 `json:"base,omitempty"` // refuse unless this is the current revision
}

// ServiceRollbackRequest takes one service back to a revision; 0 is its last good version.
type ServiceRollbackRequest struct {
	Service string `json:"service"`
	RevisionRequest
}

// GoalsRequest asks what a revision wants of the services.
type GoalsRequest struct {
	Revision int64 `json:"revision"`
}

// Goal is what a revision wants of one service. Version and Settings are as in Service,
// and empty for one that the revision removes.
type Goal struct {
	Service  string `json:"service"`
	Version  string `json:"version,omitempty"`
	Settings string `json:"settings,omitempty"`
	Changed  bool   `json:"changed"` // since the revision before
	// Watch is how long the service must stay steady, where the scheduler does not have it prove itself.
	Watch time.Duration `json:"watch,omitempty"`
	// MinReady is the Watch if replicas have to be started in a version that is good already, as after a rollback.
	MinReady time.Duration `json:"min_ready,omitempty"`
	// RolledBackTo is the revision whose definition runs in place of the file's.
	RolledBackTo int64 `json:"rolled_back_to,omitempty"`
}

// Result is how a rollout has ended.
type Result string

// The results. Only the first two are a success.
const (
	RolloutDone       Result = "done"
	RolloutCanary     Result = "canary" // it has proved itself, and waits to be promoted
	RolloutHalted     Result = "halted"
	RolloutStuck      Result = "stuck"
	RolloutSuperseded Result = "superseded"
	RolloutRolledBack Result = "rolled-back"
	RolloutUnfinished Result = "unfinished" // when the wait ended
)

// Rollout is what came of a Goal.
type Rollout struct {
	Service string `json:"service"`
	Result  Result `json:"result"`
	Message string `json:"message"`
}

// Awaited is the outcome of a change for whose rollouts a command has waited.
type Awaited struct {
	Applied
	Rollouts []Rollout `json:"rollouts"`
}

// DescribeRollback says that a service does not follow the config file.
func DescribeRollback(service string, revision int64) string {
	return fmt.Sprintf("%s is rolled back to revision %d, until the file changes it or `drover apply --retry %[1]s FILE`", service, revision)
}
