package pool

import (
	"fmt"
	"time"

	"drover/internal/api"
	"drover/internal/health"
)

// The states of a backend, beside those of package health.
const (
	StateUnchecked = "unchecked"
	StateRemoved   = "removed"
	StateDraining  = "draining" // drained, with connections left
	StateDrained   = "drained"
)

// Status is a pool at one moment.
type Status struct {
	Backends   []api.Backend
	Checked    bool // nothing is pending, and every backend has had a result
	Reachable  bool // the check can connect to some backend
	Up         int  // and not drained
	Drained    int
	LastResort bool // some backend that is down is tried if none is up
	// ReadinessUnknown names the backends that want credentials from the check.
	ReadinessUnknown []string
}

// Status describes the pool.
func (p *Pool) Status() Status {
	p.mu.Lock()
	defer p.mu.Unlock()
	status := Status{Checked: !p.pending, Backends: make([]api.Backend, 0, len(p.backends))}
	for _, b := range p.backends {
		status.Backends = append(status.Backends, b.status())
		if b.removed {
			continue
		}
		if b.override.state != "" {
			status.Drained++
		} else if b.result.State == health.Up {
			status.Up++
		}
		status.LastResort = status.LastResort || !p.policy.CutWhenDown && !b.vetoed()
		switch b.result.State {
		case health.Up, health.NotReady, health.OtherRole:
			status.Reachable = true
		case health.Unreachable:
		default:
			status.Checked = false
		}
		if b.result.ReadinessUnknown {
			status.ReadinessUnknown = append(status.ReadinessUnknown, b.member.Name)
		}
	}
	return status
}

func (b *Backend) status() api.Backend {
	status := api.Backend{
		Name: b.member.Name, Address: b.addr, Weight: b.weight(), Backup: b.member.Backup,
		State: string(b.result.State), Reason: b.result.Reason, Since: b.since,
		Connections: b.active, Total: b.total,
	}
	if status.State == "" {
		status.State = StateUnchecked
	}
	switch {
	case b.removed:
		status.State, status.Reason = StateRemoved, "finishing its connections"
	case b.override.state != "":
		status.Reason = fmt.Sprintf("set to %s by an operator; its check says %s", b.override.state, status.State)
		status.State, status.Since = StateDrained, (time.Time{})
		if b.active > 0 {
			status.State = StateDraining
		}
	case b.vetoed() && b.result.State != "" && !b.result.SaysNo():
		status.Reason += "; it gets no client, as its last answer was no"
	case b.ejected != "" && b.result.State == health.Up:
		status.Reason = "passed over for now: " + b.ejected
	case b.inDoubt() && b.result.State != health.NotReady && b.result.State != health.OtherRole:
		status.Reason = "passed over for now: " + b.troubleReason
	}
	return status
}
