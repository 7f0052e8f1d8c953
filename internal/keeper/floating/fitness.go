package floating

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"drover/internal/address"
	"drover/internal/election"
	"drover/internal/heartbeat"
	"drover/internal/keeper/workers"
	"drover/internal/mesh"
	"drover/internal/notice"
)

// checksWithin bounds a starting node's wait for its first check results.
const checksWithin = 3 * time.Second

// assess tells the engine what this node knows of itself and of the kernel.
func (l *Loop) assess(now time.Time) {
	l.report = l.kernel.Report()
	self := l.opts.Mesh.Self()
	identity := heartbeat.Identity{ID: l.self, Name: self.Name}
	checked := true
	for _, e := range l.entries {
		state, known := l.report.States[e.Name]
		if !known {
			checked = false // and an address that was only renamed stays as it was
			continue
		}
		if e.view.Role == election.Holding && !slices.Contains(e.keys, e.key) {
			l.rekey(e, e.keys[0])
		}
		path := l.opts.Workers.Health(e.Address)
		before := e.reason
		l.judge(e, self, state, path)
		checked = checked && (e.local.Fitness == election.Ineligible || path.Checked && (e.Check == nil || e.result != nil))
		if e.reason != before && l.engine.Phase() == election.Running && !l.leaving && !l.drained {
			l.recordFitness(e)
		}
		l.engine.SetLocal(e.key, e.local)
		l.engine.SetSurvey(e.key, state.Survey)
		pending := e.stage.Mode == address.Held && e.standing.Pending || e.view.Role == election.Holding && e.unleased()
		if state.Applied == e.stage && !pending {
			l.engine.Applied(now, e.key, e.stage.Term)
			if state.Drained || e.stage.Mode == address.Released {
				l.engine.Drained(now, e.key, e.stage.Term)
			}
		}
		if mac := state.Via.MAC; mac != [6]byte{} && !slices.Contains(identity.MACs, mac) {
			identity.MACs = append(identity.MACs, mac)
		}
	}
	l.link.codec.SetIdentity(identity)
	if checked {
		l.engine.Checked()
	}
}

// judge works out how well this node would serve an address, and why.
func (l *Loop) judge(e *entry, self mesh.Member, state address.State, path workers.Health) {
	e.local = election.Local{
		Fitness: election.Fit, Preference: preference(e.Prefer, self.Name), Ceded: e.ceded(),
		Via: state.Via, Unplugged: state.Problem != "", Reach: state.Reach,
	}
	e.reason = ""
	for i, f := range l.faults(e, self.Labels, state, path) {
		if i == 0 {
			e.local.Fitness, e.local.Patience, e.reason = f.fitness, f.patience, f.reason
		}
		e.local.Faults, e.local.Onset = e.local.Faults|f.kind, max(e.local.Onset, f.onset)
	}
	if path.Captured {
		e.local.Faults |= election.CaptureFault
	}
	e.stuck, e.misrouted = path.Stuck || e.view.Handicap.Fitness == election.Broken, path.Misrouted != ""
}

func preference(prefer []string, name string) uint8 {
	i := slices.IndexFunc(prefer, func(p string) bool { return strings.EqualFold(p, name) })
	if i < 0 {
		return 0
	}
	return uint8(max(255-i, 1))
}

func (l *Loop) recordFitness(e *entry) {
	if e.reason == "" {
		l.opts.Event(notice.AddressFit, e.Name, "fit to hold "+e.Name)
	} else {
		l.opts.Event(notice.AddressUnfit, e.Name, fmt.Sprintf("not fit to hold %s: %s", e.Name, e.reason))
	}
}
