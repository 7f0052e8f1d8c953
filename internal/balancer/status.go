package balancer

import (
	"fmt"
	"slices"
	"strings"

	"drover/internal/api"
	"drover/internal/notice"
)

// Status is one balancer as this node sees it.
type Status struct {
	Name        string `json:"name"`
	Connections int    `json:"connections"`
	// Checked is set once every backend has had a first result, and every name
	// has resolved or failed to.
	Checked bool `json:"checked"`
	// Reachable is set if a check could connect to some backend, ready or not.
	Reachable bool            `json:"reachable"`
	Backends  []api.Backend   `json:"backends"`
	Warnings  notice.Warnings `json:"warnings,omitempty"`

	Path       string `json:"path,omitempty"`
	PathReason string `json:"path_reason,omitempty"`
}

// Status describes each balancer, in config order, and after it the pools of its
// routes. It never waits for a loop or a reload.
func (s *Set) Status() []Status {
	balancers := *s.balancers.Load()
	statuses := make([]Status, len(balancers))
	for i, b := range balancers {
		statuses[i] = b.status()
		s.addKernel(&statuses[i])
	}
	addRoutes(statuses, balancers)
	return statuses
}

func (b *balancer) status() Status {
	pool := b.pool.Status()
	status := Status{
		Name: b.name, Connections: int(b.connections.Load()) + b.relay.Stats().Current,
		Checked: pool.Checked, Reachable: pool.Reachable, Backends: pool.Backends,
		Warnings: slices.Clone(*b.warnings.Load()),
	}
	warn := func(code notice.Code, message string) { status.Warnings.Add(code, "balancer %s: %s", b.name, message) }
	switch {
	case !pool.Checked || pool.Up > 0 || b.poolless.Load():
	case pool.Drained > 0:
		warn(notice.NoBackendUp, "no backend is up but those that are drained")
	case len(pool.Backends) > 0 && !pool.LastResort:
		warn(notice.NoBackendUp, "no backend is up")
	case len(pool.Backends) > 0:
		warn(notice.NoBackendUp, "no backend is up; new connections try those whose check has not said no")
	case len(status.Warnings) == 0: // otherwise those say why
		warn(notice.NoBackendUp, "it has no backend")
	}
	if len(pool.ReadinessUnknown) > 0 {
		warn(notice.ReadinessUnknown, fmt.Sprintf(
			"readiness is unknown for %s: the check needs a token and a ca, or a client certificate",
			strings.Join(pool.ReadinessUnknown, ", ")))
	}
	for _, kind := range b.set.shortages.Ongoing() {
		warning := kind.Warning()
		warn(warning.Code, warning.Message)
	}
	return status
}
