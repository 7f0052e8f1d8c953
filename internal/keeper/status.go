package keeper

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"drover/internal/api"
	"drover/internal/balancer"
	"drover/internal/config"
	"drover/internal/keeper/floating"
	"drover/internal/keeper/kubelink"
	"drover/internal/mesh"
	"drover/internal/notice"
	"drover/internal/scheduler"
)

// report is what only a node itself knows of its state.
type report struct {
	ID        mesh.ID                 `json:"id"`
	Digest    string                  `json:"digest"`
	Drained   bool                    `json:"drained"`
	Evicting  bool                    `json:"evicting,omitempty"`
	Addresses map[string]floating.Own `json:"addresses"`
	Balancers []balancer.Status       `json:"balancers"`
	Warnings  notice.Warnings         `json:"warnings"`
	Services  scheduler.Report        `json:"services"`
	Watching  bool                    `json:"watching,omitempty"` // the Kubernetes API
	Broken    string                  `json:"broken,omitempty"`   // by the last change of config

	JobRefusals map[string]string `json:"job_refusals,omitempty"` // by job
}

func (n *node) report(ctx context.Context, _ api.None) (report, error) {
	ctx, cancel := context.WithTimeout(ctx, askWithin*2/3)
	defer cancel()
	seen, err := n.loop.Snapshot(ctx)
	r := report{
		ID: n.mesh.Self().ID, Digest: n.running().digest, Drained: seen.Drained, Addresses: seen.Own,
		Services: n.services.Report(), Broken: revisionHost{n}.Broken(), Evicting: n.maintenance.state.Load().Evicting,
	}
	r.JobRefusals = n.jobs.Refusals(jobMember(n.mesh.Self()), seen.Drained)
	r.Watching, r.Warnings = n.kubernetes.Report()
	r.Warnings = slices.Concat(n.data.warnings, n.clerk.Warnings(), n.plane.Warnings(), n.mesh.Warnings(), seen.Warnings,
		n.workers.Warnings(), n.admin.Warnings(), n.web.Warnings(), r.Warnings)
	r.Balancers, _ = n.workers.Status(ctx) // the self-check tells of a worker that does not answer
	for _, b := range r.Balancers {
		r.Warnings = append(r.Warnings, b.Warnings...)
	}
	return r, err
}

// reportToPeer leaves out the balancers whose traffic this node does not carry.
// Or else each status would move every backend's state from every node.
func (n *node) reportToPeer(ctx context.Context, _ api.None) (report, error) {
	r, err := n.report(ctx, api.None{})
	carried := map[string]bool{}
	for _, b := range n.running().cfg.Balancers {
		for _, pool := range b.Pools() {
			carried[pool.Name] = slices.ContainsFunc(pool.Listen, func(l config.Listen) bool { return r.Addresses[l.Floating].Holding })
		}
	}
	r.Balancers = slices.DeleteFunc(r.Balancers, func(b balancer.Status) bool { here, listed := carried[b.Name]; return listed && !here })
	return r, err
}

func (n *node) status(ctx context.Context, _ api.None) (api.Status, error) {
	seen, err := n.loop.Snapshot(ctx)
	if err != nil {
		return api.Status{}, err
	}
	current, self, members := n.running(), n.mesh.Self(), n.cluster.members(seen)
	status := api.Status{Cluster: current.cfg.Cluster, Node: self.Name, Addresses: seen.Addresses, Balancers: []api.Balancer{}}
	reports := map[string]report{} // by node name
	for _, r := range askAll(ctx, askWithin, n.cluster, live(members), peerReport, api.None{}, n.report) {
		if r.err == nil && r.answer.ID != r.from.ID {
			r.err = fmt.Errorf("another node answers at the address of %s", r.from.Name)
		}
		if r.err != nil {
			status.Warnings = append(status.Warnings, notice.PeerUnreachable.Warn("%v", r.err).On(self.Name))
			continue
		}
		if r.answer.Digest != current.digest && n.plane.Revisions().Number() == 0 { // later, all follow the revision
			drift := notice.ConfigDrift.Warn("runs another config than %s; give every node the same files and reload", self.Name)
			r.answer.Warnings = append(r.answer.Warnings, drift)
		}
		reports[r.from.Name] = r.answer
	}
	for i := range status.Addresses {
		addReports(&status.Addresses[i], members, reports)
	}
	for _, b := range current.cfg.Balancers {
		for _, pool := range b.Pools() {
			status.Balancers = append(status.Balancers, describeBalancer(pool, status, reports))
		}
	}
	if witness := current.cfg.Witness; witness != "" && !slices.ContainsFunc(members, func(m mesh.Member) bool { return m.Labels.Witness() }) {
		status.Warnings.Add(notice.WitnessUnknown, "the witness is to be %s, but no node has that name or address", witness)
	}
	err = n.describe(ctx, &status, members, reports)
	return status, err
}

// describe adds some nodes to a status, and what follows from their reports.
func (n *node) describe(ctx context.Context, status *api.Status, members []mesh.Member, reports map[string]report) error {
	status.Services, status.Warnings = []api.Service{}, append(notice.Warnings{}, status.Warnings...)
	var watching []string
	services := map[string]scheduler.Report{}
	for _, m := range members {
		r, reported := reports[m.Name]
		status.Nodes = append(status.Nodes, api.Node{
			Name: m.Name, ID: m.ID.String(), Address: m.Addr, State: nodeState(m, r), Store: api.StoreNone,
			Version: m.Version, Labels: m.Labels, Evicting: r.Evicting,
		})
		if !reported || r.ID != m.ID {
			continue
		}
		services[m.ID.String()] = r.Services
		for _, w := range r.Warnings {
			status.Warnings = append(status.Warnings, w.On(m.Name))
		}
		if r.Watching {
			watching = append(watching, m.Name)
		}
	}
	n.plane.Describe(status)
	current := n.running()
	kubelink.Describe(status, current.written, current.kubernetes.State, watching)
	if status.Kubernetes != nil {
		status.Kubernetes.Drains = n.kubernetes.Drains()
	}
	err := n.services.Describe(ctx, status, services)
	n.describeJobs(ctx, status, reports)
	for i, node := range status.Nodes {
		if node.State == api.NodeDrained && len(status.ServicesOn(node.Name)) > 0 {
			status.Nodes[i].State = api.NodeDraining
		}
	}
	status.Warnings.Explain()
	return err
}

func nodeState(m mesh.Member, r report) api.NodeState {
	switch {
	case !m.Alive:
		return api.NodeDown
	case !r.Drained:
		return api.NodeUp
	case r.Evicting:
		return api.NodeDraining
	}
	for _, own := range r.Addresses {
		if own.Draining {
			return api.NodeDraining
		}
	}
	return api.NodeDrained
}

func addReports(a *api.Address, members []mesh.Member, reports map[string]report) {
	heard := a.Unfit
	a.Unfit = nil
	for _, m := range members {
		own, reported := reports[m.Name].Addresses[a.Name]
		if own.Draining {
			a.Draining = append(a.Draining, api.Drain{Node: m.Name, Connections: own.Connections})
		}
		if own.Unfit != "" {
			a.Unfit = append(a.Unfit, api.Unfit{Node: m.Name, Reason: own.Unfit})
		} else if i := slices.IndexFunc(heard, func(u api.Unfit) bool { return u.Node == m.Name }); i >= 0 && !reported {
			a.Unfit = append(a.Unfit, heard[i])
		}
	}
}

// describeBalancer takes the view of the node that holds the balancer's floating
// address, or else this node's.
func describeBalancer(b config.Balancer, status api.Status, reports map[string]report) api.Balancer {
	described := api.Balancer{Name: b.Name, Backends: []api.Backend{}}
	for _, l := range b.Listen {
		described.Listen = append(described.Listen, l.Describe())
		for _, a := range status.Addresses {
			if a.Name == l.Floating && slices.ContainsFunc(reports[a.Holder].Balancers, func(s balancer.Status) bool { return s.Name == b.Name }) {
				described.Node = cmp.Or(described.Node, a.Holder)
			}
		}
	}
	described.Node = cmp.Or(described.Node, status.Node)
	for _, seen := range reports[described.Node].Balancers {
		if seen.Name == b.Name {
			described.Connections, described.Backends = seen.Connections, append(described.Backends, seen.Backends...)
			described.Path, described.PathReason = seen.Path, seen.PathReason
		}
	}
	return described
}

func (n *node) ownEvents(context.Context, api.None) ([]notice.Event, error) {
	return n.journal.Events(n.mesh.Self().Name), nil
}

// events merges the events of the nodes that answer.
func (n *node) events(ctx context.Context, _ api.None) ([]notice.Event, error) {
	events := []notice.Event{}
	for _, r := range askAll(ctx, askWithin, n.cluster, live(n.cluster.all(ctx)), peerEvents, api.None{}, n.ownEvents) {
		events = append(events, r.answer...)
		if r.err != nil {
			events = append(events, notice.Event{
				Time: time.Now(), Node: n.mesh.Self().Name, Kind: notice.EventsMissing, Subject: r.from.Name, Message: r.err.Error(),
			})
		}
	}
	for i, e := range events {
		events[i] = e.Explained() // an older drover recorded some
	}
	slices.SortStableFunc(events, func(a, b notice.Event) int { return a.Time.Compare(b.Time) })
	return events, nil
}
