package scheduler

import (
	"maps"
	"slices"
	"time"

	"drover/internal/config"
	"drover/internal/lease"
	"drover/internal/notice"
	"drover/internal/placement"
)

const (
	// reportWait is how long decisions wait for a node to report on a new config.
	reportWait = 15 * time.Second
	// deafAfter is how long a node may ignore an assignment, or be unable to renew
	// a lease, before it counts as down.
	deafAfter = 30 * time.Second
)

// A round is one look at the cluster.
type round struct {
	View
	timers   timers
	services map[string]config.Service
	good     map[string]Good   // by service
	halts    map[string]string // why a service's rollout is halted
	down     map[string]bool   // by node ID
	hosts    map[string]Host   // by the name that placement knows
	names    map[string]string // those names, by node ID

	next     Schedule // with the serials of new changes yet to be filled in
	data     whereabouts
	state    placement.State
	decision placement.Decision
	paused   string // why nothing is decided
	events   notice.Events
}

// unnumbered stands for the serial of the schedule that is being made.
const unnumbered = -1

func newRound(v View, t timers) *round {
	r := &round{View: v, timers: t, services: map[string]config.Service{}, down: map[string]bool{}, next: v.Schedule}
	r.next.Assignments, r.next.Homes = slices.Clone(r.next.Assignments), slices.Clone(r.next.Homes)
	r.next.Bars, r.next.Absences = slices.Clone(r.next.Bars), map[string]Absences{}
	maps.Copy(r.next.Absences, v.Schedule.Absences)
	for _, s := range v.Services {
		r.services[s.Name] = s
	}
	r.good = map[string]Good{}
	for _, g := range v.Schedule.Good {
		r.good[g.Service] = g
	}
	r.findDown()
	r.awaitReports()
	if r.paused == "" && r.next.Era != r.Era {
		r.adopt()
	}
	if r.lasted(condition{what: "restored as " + r.Era}, lease.Wait(Lease), r.Schedule.Restored && r.Schedule.Era == r.Era) {
		r.next.Restored = false
	}
	r.judgeNodes()
	r.readReports()
	r.findHomes()
	r.judgeVersions()
	r.pinImages()
	r.describeState()
	r.decision = placement.Decide(r.state)
	if r.paused == "" {
		r.record()
	}
	return r
}

func (r *round) lasted(c condition, d time.Duration, holds bool) bool {
	return holds && r.timers.lasted(c, d)
}

func (r *round) findDown() {
	for _, m := range r.Members {
		r.down[m.ID] = !m.Heard
	}
	for _, a := range r.next.Assignments {
		unanswered := r.Quorum && r.member(a.ID).Heard && r.Reports[a.ID].Seen < a.Serial
		leaseless := r.Quorum && r.member(a.ID).Heard && r.member(a.ID).OffStore && a.Fence != 0
		if _, known := r.down[a.ID]; !known || r.lasted(condition{what: "deaf", node: a.ID, number: a.Serial}, deafAfter, unanswered) ||
			r.lasted(condition{what: "off the store", node: a.ID}, deafAfter, leaseless) {
			r.down[a.ID] = true
		}
	}
}

// awaitReports pauses until the nodes have said what they can run, so that the
// quickest of them does not get everything.
func (r *round) awaitReports() {
	for _, m := range r.Members {
		report := r.Reports[m.ID]
		if r.Quorum && !r.down[m.ID] && (len(r.Services) > 0 && report.Config != r.Config || report.Era != r.Era) &&
			!r.timers.lasted(condition{what: "behind in " + r.Era, node: m.ID}, reportWait) {
			r.paused = "it waits for " + m.Name + " to report"
		}
	}
	switch {
	case !r.Quorum:
		r.paused = "the store has no quorum"
	case r.Schedule.Format > Format:
		r.paused = "a newer drover has written the schedule"
	}
}

// lost reports whether a copy's node has been down for the service's grace. The
// grace runs only under a quorum, so that an outage of the store replaces nothing.
func (r *round) lost(a Assignment) bool {
	if !r.down[a.ID] || !r.Quorum {
		return false
	}
	m := r.member(a.ID)
	return r.timers.lasted(condition{what: "down", node: a.ID}, r.services[a.Service].ReplaceAfter) && (m.Heard || !m.Alive)
}

// revoked reports whether a copy is known to have no lease left.
func (r *round) revoked(a Assignment) bool {
	return a.Fence == 0 || r.lasted(condition{"revoked", a.ID, a.Key, a.Serial}, lease.Wait(Lease), a.Phase == placement.Stopping && a.Serial != unnumbered)
}

// readReports moves the copies on by what their nodes say.
func (r *round) readReports() {
	r.next.Assignments = slices.DeleteFunc(r.next.Assignments, func(a Assignment) bool {
		if a.Phase != placement.Stopping || a.Serial == unnumbered {
			return false
		}
		_, runs := r.copyOf(a)
		forgotten := r.member(a.ID).ID == ""
		return r.revoked(a) && forgotten && r.lost(a) || !runs && r.Reports[a.ID].Seen >= a.Serial
	})
	for i, a := range r.next.Assignments {
		s, next := r.services[a.Service], &r.next.Assignments[i]
		c, _ := r.copyOf(a)
		if a.Runs() && s.Data && r.home(a.Service, a.Index) < 0 && (c.PID != 0 || c.Restarts > 0 || c.State == stateReady) {
			r.next.Homes = append(r.next.Homes, a.folder().on(a.Host))
		}
		// Its lease begins to run out only when the schedule says so.
		if a.Runs() && a.Fence != 0 && r.lost(a) && !s.Everywhere && (!s.Data || r.home(a.Service, a.Index) < 0) {
			next.Phase, next.Serial = placement.Stopping, unnumbered
			r.events.Add(notice.ReplicaStop, a.Service, "%s loses its lease: %s is down", a.replica(), a.Name)
		}
	}
}

func (r *round) home(service string, index int) int {
	return slices.IndexFunc(r.next.Homes, func(h Home) bool { return h.Service == service && h.Index == index })
}

// record puts placement's decision into the next schedule.
func (r *round) record() {
	var assignments []Assignment
	mixed := map[string]bool{}
	for _, a := range r.next.Assignments {
		mixed[a.Service] = mixed[a.Service] || a.Version != r.services[a.Service].Version
	}
	for _, replica := range r.decision.Replicas {
		a := Assignment{Host: r.hosts[replica.Node], Phase: placement.Reserved}
		if replica.Tag > 0 {
			a = r.next.Assignments[replica.Tag-1]
		}
		a.Key, a.Resources, a.Ports = Key{replica.Service, replica.Index, replica.Version}, replica.Resources, replica.Ports
		starts := a.Phase == placement.Reserved && replica.Phase != placement.Reserved
		if starts || a.Phase != placement.Stopping && replica.Phase == placement.Stopping {
			a.Serial = unnumbered
		}
		// Only the good version is taken on trust, and not when a rollout brings it back.
		if starts && (a.Version != r.good[a.Service].Version || a.Version == r.services[a.Service].Version && mixed[a.Service]) {
			a.Proof = placement.Unproven
		}
		if replica.Phase != placement.Unready {
			a.Phase = replica.Phase
		}
		a.Canary = r.shareOf(a)
		assignments = append(assignments, a)
	}
	r.next.Assignments = assignments
	for _, step := range r.decision.Steps {
		r.events.Add(actions[step.Action].kind, step.Service, "%s", sayStep(step))
	}
}

// actions says how each is told.
var actions = map[placement.Action]struct {
	kind notice.Kind
	verb string
}{
	placement.Reserve: {notice.ReplicaReserve, " is to start on "},
	placement.Start:   {notice.ReplicaStart, " starts on "},
	placement.Dismiss: {notice.ReplicaDismiss, " is to stop on "},
	placement.Stop:    {notice.ReplicaStop, " stops on "},
	placement.Cancel:  {notice.ReplicaCancel, " will not start on "},
}

func sayStep(step placement.Step) string {
	return step.Name() + actions[step.Action].verb + step.Node + ": " + step.Reason
}

// finish numbers the next schedule. index is the store's own, which a restore raises.
func (r *round) finish(index int64) Schedule {
	next := r.next
	next.Format, next.Leader, next.Serial = Format, r.Self, max(index, next.Serial+1)
	for _, report := range r.Reports {
		next.Serial = max(next.Serial, report.Seen+1)
	}
	next.Assignments = slices.Clone(next.Assignments)
	for i, a := range next.Assignments {
		if a.Serial != unnumbered {
			continue
		}
		next.Assignments[i].Serial = next.Serial
		if a.Runs() && r.services[a.Service].Exclusive {
			next.Assignments[i].Fence = uint64(next.Serial)
		}
	}
	return next
}

// adopt follows a restore: what the nodes run is truer than an old schedule.
func (r *round) adopt() {
	r.next.Restored = r.Restored || r.next.Era != ""
	r.next.Era = r.Era
	fresh := func(id string) bool { return r.Reports[id].Era == r.Era && !r.down[id] }
	r.next.Assignments = slices.DeleteFunc(r.next.Assignments, func(a Assignment) bool { return fresh(a.ID) })
	for _, m := range r.Members {
		for _, c := range r.Reports[m.ID].Copies {
			if !fresh(m.ID) {
				break
			}
			s := r.services[c.Service]
			a := Assignment{Key: c.Key, Host: m.Host, Phase: placement.Ready, Fence: c.Fence, Resources: s.Resources, Ports: s.FixedPorts()}
			if c.Version != r.good[c.Service].Version {
				a.Proof, a.Exits = placement.Unproven, c.Restarts
			}
			if c.State == stateDraining || c.State == stateStopping {
				a.Phase, a.Serial = placement.Stopping, unnumbered
			} else if i := r.home(c.Service, c.Index); i >= 0 {
				r.next.Homes[i].Host = m.Host
			}
			r.next.Assignments = append(r.next.Assignments, a)
		}
	}
	for i, a := range r.next.Assignments {
		if a.Fence != 0 {
			r.next.Assignments[i].Phase, r.next.Assignments[i].Serial = placement.Stopping, unnumbered
		}
	}
}
