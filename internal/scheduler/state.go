package scheduler

import (
	"maps"

	"drover/internal/placement"
)

// describeState puts the round into placement's terms.
func (r *round) describeState() {
	r.hosts, r.names = map[string]Host{}, map[string]string{}
	for _, m := range r.Members {
		report, absences := r.Reports[m.ID], r.next.Absences[m.ID]
		r.hosts[m.Name], r.names[m.ID] = m.Host, m.Name
		unable, unableGood := r.unable(m.ID)
		r.state.Nodes = append(r.state.Nodes, placement.Node{
			Name: m.Name, Labels: m.Labels, Capacity: report.Capacity, Down: r.down[m.ID], Drained: report.Drained,
			Unsteady: absences.Count > 0 && !absences.Steady, Forced: report.Forced, Unable: unable, UnableGood: unableGood,
			Reluctant: report.Unenforced,
		})
	}
	for _, s := range r.Services {
		rules := placement.FromConfig(s)
		rules.Homes = map[int]string{}
		for _, home := range r.next.Homes {
			if s.Data && home.Service == s.Name {
				rules.Homes[home.Index] = r.nodeName(home.Host)
			}
		}
		r.holdBack(&rules)
		r.describeRollout(s, &rules)
		r.state.Services = append(r.state.Services, rules)
	}
	for i, a := range r.next.Assignments {
		replica := placement.Replica{
			Service: a.Service, Index: a.Index, Node: r.nodeName(a.Host), Phase: a.Phase, Tag: i + 1,
			Lost:  r.lost(a) && (a.Runs() || r.revoked(a)),
			Proof: a.Proof, Failed: a.Failure != "",
			Shape: placement.Shape{Version: a.Version, Resources: a.Resources, Ports: a.Ports},
		}
		if c, _ := r.copyOf(a); a.Phase == placement.Ready && c.State != stateReady {
			replica.Phase = placement.Unready
		}
		r.state.Replicas = append(r.state.Replicas, replica)
	}
}

// nodeName adds a node that is no longer a member to the state, as one that is
// down. A blank machine may have taken its name.
func (r *round) nodeName(h Host) string {
	if r.names[h.ID] == "" {
		name := "the former " + h.Name
		if _, taken := r.hosts[name]; taken {
			name += " " + h.ID
		}
		r.hosts[name], r.names[h.ID] = h, name
		r.state.Nodes = append(r.state.Nodes, placement.Node{Name: name, Down: true, Former: true})
	}
	return r.names[h.ID]
}

// unable says, by service, why a node is not to start its wanted version, and its good one.
func (r *round) unable(id string) (wanted, good map[string]string) {
	report := r.Reports[id]
	wanted, good = map[string]string{}, map[string]string{}
	for _, b := range r.next.Bars {
		switch {
		case b.Node != id || b.Lifted:
		case b.Version == r.services[b.Service].Version:
			wanted[b.Service] = b.Reason
		default:
			good[b.Service] = b.Reason
		}
	}
	maps.Copy(wanted, report.Unable)
	maps.Copy(good, report.UnableGood)
	for _, s := range r.Services {
		var reason string
		switch {
		case report.Config != r.Config || report.Format > Format:
			reason = "it does not run the cluster's config"
		case s.Exclusive && r.next.Restored:
			reason = "a lease from before the store was restored may still run"
		default:
			continue
		}
		wanted[s.Name], good[s.Name] = reason, reason
	}
	return wanted, good
}
