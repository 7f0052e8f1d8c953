package scheduler

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"drover/internal/api"
	"drover/internal/config"
	"drover/internal/notice"
	"drover/internal/phrase"
	"drover/internal/placement"
)

// fitness ranks the copies of a service. Only the fittest get its traffic.
type fitness int

const (
	unfit fitness = iota
	unheard
	relapsing
	fit
)

// Locations lists the replicas for balancers and DNS. Those of a node that is
// down count as ready only while no other is: they may have outlived its keeper.
// So do those of a new version that have failed, and not stayed ready since.
func (v View) Locations() (locations []api.Location) {
	best, good := map[string]fitness{}, goodVersions(v.Schedule)
	rate := func(a Assignment) fitness {
		switch c, _ := v.copyOf(a); {
		case !a.Runs() || c.State != stateReady:
			return unfit
		case !v.member(a.ID).Heard:
			return unheard
		case a.Failure != "" && good[a.Service] != "" && good[a.Service] != a.Version:
			return relapsing
		}
		return fit
	}
	for _, a := range v.Schedule.Assignments {
		best[a.Service] = max(best[a.Service], rate(a))
	}
	for _, a := range v.Schedule.Assignments {
		m := v.member(a.ID)
		c, _ := v.copyOf(a)
		if m.ID == "" || a.Phase == placement.Stopping && !m.Heard {
			continue
		}
		locations = append(locations, api.Location{
			Service: a.Service, Index: a.Index, Node: m.Name, Addr: m.Addr, Ports: c.Ports, Canary: a.Canary,
			Ready: rate(a) == max(best[a.Service], unheard), Unheard: rate(a) == unheard,
		})
	}
	return locations
}

// Indexes lists those of a service's replicas that have a place or wait for one.
func (v View) Indexes(s config.Service) []int {
	taken := map[int]bool{}
	for _, a := range v.Schedule.Assignments {
		if a.Service == s.Name && a.Phase != placement.Stopping {
			taken[a.Index] = true
		}
	}
	for index := 0; len(taken) < s.Replicas; index++ {
		taken[index] = true
	}
	return slices.Sorted(maps.Keys(taken))
}

// Describe adds the services and their warnings to a status.
func (s *Scheduler) Describe(v View, status *api.Status) {
	if v.Idle() {
		return
	}
	r, services := s.look(v), slices.Clone(v.Services)
	for _, a := range v.Schedule.Assignments {
		if !r.down[a.ID] && !slices.ContainsFunc(services, func(s config.Service) bool { return s.Name == a.Service }) {
			services = append(services, config.Service{Name: a.Service}) // it has left the config
		}
	}
	for _, service := range services {
		described := r.describe(service)
		status.Services = append(status.Services, described)
		for _, w := range append(r.warnings(service, described), r.disputes(service.Name)...) {
			status.Warnings = append(status.Warnings, w.About(service.Name))
		}
	}
}

// mostWaiting is how many of a service's waiting replicas a status lists, each with every node's reason.
const mostWaiting = 20

func (r *round) describe(s config.Service) api.Service {
	d := api.Service{Name: s.Name, Version: s.Version, Wanted: r.wanted(s), State: api.ServiceSteady, Replicas: []api.Replica{}}
	d.Good, d.Canary, d.Unable = r.GoodVersion(s.Name), r.canary(s), r.describeUnable(s)
	steps := slices.ContainsFunc(r.decision.Steps, func(step placement.Step) bool { return step.Service == s.Name })
	changing := steps
	var copies []Assignment
	for _, a := range r.Schedule.Assignments {
		if a.Service != s.Name || a.Phase == placement.Stopping && r.down[a.ID] {
			continue
		}
		replica := r.describeCopy(a)
		if a.Runs() && !r.down[a.ID] {
			copies = append(copies, a)
		}
		changing = changing || !r.down[a.ID] && a.Phase != placement.Ready && a.Phase != placement.Reserved
		d.Replicas = append(d.Replicas, replica)
	}
	waiting := 0
	d.Ready = countReady(d.Replicas, nil)
	for _, w := range r.decision.Waiting {
		if w.Service != s.Name || r.Quorum && r.paused != "" {
			continue
		}
		if waiting++; waiting > mostWaiting {
			continue
		}
		i := slices.IndexFunc(d.Replicas, func(o api.Replica) bool {
			return o.Index == w.Index && (o.State == stateWaiting || o.State == stateUnknown)
		})
		if i < 0 {
			i, d.Replicas = len(d.Replicas), append(d.Replicas, api.Replica{Index: w.Index})
		}
		d.Replicas[i].State, d.Replicas[i].Reason = stateWaiting, sayRefusals(w.Refusals)
		for _, refusal := range w.Refusals {
			d.Replicas[i].Refusals = append(d.Replicas[i].Refusals, api.Unfit(refusal))
		}
	}
	if waiting > mostWaiting {
		d.Notes = append(d.Notes, fmt.Sprintf("%d more replicas of %s wait", waiting-mostWaiting, s.Name))
	}
	slices.SortStableFunc(d.Replicas, func(a, b api.Replica) int { return a.Index - b.Index })
	rollout := r.progress(s, copies)
	switch {
	case !r.Quorum:
		d.State, d.Reason = api.ServiceFrozen, r.paused
	case r.paused != "":
		d.State, d.Reason = api.ServiceChanging, r.paused
	case r.halts[s.Name] != "":
		d.State, d.Reason = api.ServiceHalted, r.halts[s.Name]
	case rollout.failure != "" && !steps:
		d.State, d.Reason = api.ServiceHalted, rollout.failure
	case r.turn(s) != "":
		d.State, d.Reason = api.ServiceChanging, r.turn(s)
	case changing:
		d.State = api.ServiceChanging
	case rollout.proving != "":
		d.State, d.Reason = api.ServiceChanging, rollout.proving
	case rollout.stuck != "":
		d.State, d.Reason = api.ServiceDegraded, rollout.stuck
	case d.Ready < d.Wanted:
		d.State = api.ServiceDegraded
	}
	r.describeCanary(s, &d)
	for _, note := range r.decision.Notes {
		waits := note.Kind == placement.Outdated && (d.State == api.ServiceChanging || sayNote(note) == d.Reason)
		if note.Service == s.Name && r.paused == "" && !waits {
			d.Notes = append(d.Notes, sayNote(note))
		}
	}
	return d
}

// countReady counts the replicas that have a ready copy, on other nodes than some.
func countReady(replicas []api.Replica, except []string) int {
	ready := map[int]bool{}
	for _, replica := range replicas {
		if replica.State == stateReady && !slices.Contains(except, replica.Node) {
			ready[replica.Index] = true
		}
	}
	return len(ready)
}

// progress is what keeps a service from being steady in its wanted version. Each field is a reason.
type progress struct {
	failure string // a new copy has failed
	proving string // a new copy has yet to stay ready
	stuck   string // an old copy cannot be replaced
}

func (r *round) progress(s config.Service, copies []Assignment) (p progress) {
	good := r.GoodVersion(s.Name)
	rolling := good != "" && good != s.Version || slices.ContainsFunc(copies, func(a Assignment) bool { return a.Version != s.Version })
	tried := r.canary(s) == 0 && slices.ContainsFunc(copies, func(a Assignment) bool { return a.Version == s.Version && a.Proof == placement.Proven })
	for _, a := range copies {
		c, _ := r.copyOf(a)
		switch {
		case a.Version != s.Version:
		case c.State == stateReady && c.Reason != "":
			p.failure = fmt.Sprintf("%s on %s: %s", a.replica(), a.Name, c.Reason)
		case a.Failure != "" && (good != s.Version || a.Phase == placement.Starting):
			p.failure = a.sayFailure()
		case rolling && (a.Proof == placement.Unproven || a.Proof == placement.Promising && !tried):
			p.proving = fmt.Sprintf("%s on %s has yet to stay ready (`min_ready` is %s)", a.replica(), a.Name, s.MinReady)
		}
	}
	for _, note := range r.decision.Notes {
		if note.Service == s.Name && note.Kind == placement.Outdated {
			p.stuck = sayNote(note)
		}
	}
	return p
}

// describeUnable lists the nodes that the service may use, but that cannot run it.
func (r *round) describeUnable(s config.Service) (nodes []api.Unfit) {
	for _, n := range r.state.Nodes {
		if reason := n.Unable[s.Name]; reason != "" && !n.Down && s.Where.Matches(n.Labels) {
			nodes = append(nodes, api.Unfit{Node: n.Name, Reason: reason})
		}
	}
	return nodes
}

func (r *round) wanted(s config.Service) (count int) {
	for _, n := range r.state.Nodes {
		if s.Everywhere && !n.Down && !n.Drained && s.Where.Matches(n.Labels) {
			count++
		}
	}
	return count + s.Replicas
}

func (r *round) describeCopy(a Assignment) api.Replica {
	c, _ := r.copyOf(a)
	replica := api.Replica{
		Index: a.Index, Node: cmp.Or(r.names[a.ID], a.Name), Version: a.Version, Fence: a.Fence, State: cmp.Or(c.State, stateStarting),
		Reason: c.Reason, Warning: c.Warning, Since: c.Since, Ports: c.Ports, PID: c.PID, Restarts: c.Restarts, Failure: a.Failure,
		Canary: a.Canary > 0,
	}
	switch {
	case a.Phase == placement.Reserved:
		replica.State = stateWaiting
	case r.down[a.ID]:
		replica.State, replica.Reason = stateUnknown, "its node is down"
	case a.Phase == placement.Stopping && c.State != stateStopping:
		replica.State = stateDraining
	case a.Phase == placement.Leaving:
		replica.Reason = "it stops once the services that must be beside it have gone"
	}
	return replica
}

var noteCodes = map[placement.NoteKind]notice.Code{placement.Misplaced: notice.ServiceMisplaced, placement.Outdated: notice.ServiceOutdated}

func (r *round) warnings(s config.Service, d api.Service) (warnings notice.Warnings) {
	switch d.State {
	case api.ServiceHalted:
		warnings.Add(notice.ServiceHalted, "%s has halted with %d of %d ready; %s", s.Name, d.Ready, d.Wanted, d.Reason)
	case api.ServiceDegraded:
		if d.Ready < d.Wanted {
			warnings.Add(notice.ServiceDegraded, "%s has %d of %d replicas ready", s.Name, d.Ready, d.Wanted)
		}
	case api.ServiceChanging, api.ServiceFrozen:
		return nil
	}
	for _, note := range r.decision.Notes {
		if note.Service == s.Name && note.Kind != placement.Uneven {
			warnings.Add(noteCodes[note.Kind], "%s", note.Text)
		}
	}
	if risk := r.risk(s, d); risk != "" {
		warnings.Add(notice.ServiceAtRisk, "%s", risk)
	}
	return warnings
}

// risk names a node, or a group that the service's rules mention, whose failure
// would take the service down.
func (r *round) risk(s config.Service, d api.Service) string {
	if d.Ready == 0 || s.Exclusive && d.Wanted == 1 { // the latter has chosen so
		return ""
	}
	for _, label := range slices.Concat([]string{config.NodeLabel}, s.Spread, []string{s.Majority}) {
		groups := map[string][]string{}
		for _, replica := range d.Replicas {
			value := r.member(r.hosts[replica.Node].ID).Labels[label]
			if replica.State == stateReady && label == config.NodeLabel {
				groups[replica.Node] = []string{replica.Node}
			} else if replica.State == stateReady && value != "" {
				groups[label+"="+value] = append(groups[label+"="+value], replica.Node)
			}
		}
		for _, group := range slices.Sorted(maps.Keys(groups)) {
			if left := countReady(d.Replicas, groups[group]); left == 0 {
				return fmt.Sprintf("losing %s would leave %s with no ready replica", group, s.Name)
			} else if s.Majority != "" && left <= d.Wanted/2 && (label == s.Majority || label == config.NodeLabel) {
				return fmt.Sprintf("losing %s would leave %s without a majority", group, s.Name)
			}
		}
	}
	return ""
}

// sayRefusals gathers the nodes that say the same, and keeps to one line.
func sayRefusals(refusals []placement.Refusal) string {
	const most = 5
	var reasons []string
	for _, g := range phrase.Gather(refusals, func(r placement.Refusal) (string, string) { return r.Node, r.Reason }) {
		reasons = append(reasons, strings.Join(phrase.AtMost(most, g.Names), ", ")+": "+g.Text)
	}
	return strings.Join(phrase.AtMost(most, reasons), "; ")
}

func sayNote(note placement.Note) string {
	if len(note.Refusals) == 0 {
		return note.Text
	}
	return note.Text + " (" + sayRefusals(note.Refusals) + ")"
}
