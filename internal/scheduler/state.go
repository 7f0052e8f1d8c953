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
		r.state.Nodes = append(r.state.Nodes, placement.Node{
			Name: m.Name, Labels: m.Labels, Capacity: report.Capacity, Down: r.down[m.ID], Drained: report.Drained,
			Unsteady: absences.Count > 0 && !absences.Steady, Unable: r.unable(m.ID),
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
		r.state.Services = append(r.state.Services, rules)
	}
	for i, a := range r.next.Assignments {
		replica := placement.Replica{
			Service: a.Service, Index: a.Index, Node: r.nodeName(a.Host), Phase: a.Phase, Tag: i + 1,
			Lost:  r.lost(a) && (a.Runs() || r.revoked(a)),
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
		r.state.Nodes = append(r.state.Nodes, placement.Node{Name: name, Down: true})
	}
	return r.names[h.ID]
}

// unable says, by service, why a node is not to start it.
func (r *round) unable(id string) map[string]string {
	report, reasons := r.Reports[id], map[string]string{}
	for _, b := range r.next.Bars {
		if b.Node == id && !b.Lifted {
			reasons[b.Service] = b.Reason
		}
	}
	maps.Copy(reasons, report.Unable)
	for _, s := range r.Services {
		switch {
		case report.Config != r.Config || report.Format > Format:
			reasons[s.Name] = "it does not run the cluster's config"
		case s.Exclusive && r.next.Restored:
			reasons[s.Name] = "a lease from before the store was restored may still run"
		}
	}
	return reasons
}
