package services

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"drover/internal/api"
	"drover/internal/config"
	"drover/internal/scheduler"
	"drover/internal/store/wire"
)

// Describe adds the services to a status. live has the reports that nodes have
// just given, by ID, which are true even without a quorum.
func (s *Services) Describe(ctx context.Context, status *api.Status, live map[string]scheduler.Report) error {
	v, cfg, err := s.view(ctx)
	for id, report := range live {
		if report.Format > 0 && report.Capacity != (config.Resources{}) {
			if report.Seen == 0 && len(report.Copies) > 0 { // it runs what it remembers
				report.Seen = v.Reports[id].Seen
			}
			v.Reports[id] = report
		}
	}
	s.scheduler.Describe(v, status)
	for i := range status.Services {
		describeRelease(&status.Services[i], cfg)
	}
	return err
}

// describeRelease adds what only the config knows of a service.
func describeRelease(described *api.Service, cfg *config.Config) {
	definition, exists := cfg.Definition(described.Name)
	if !exists {
		return
	}
	described.Settings, described.RolledBackTo = definition.Digest(), definition.Revision
	if definition.Revision > 0 {
		described.Notes = append(described.Notes, api.DescribeRollback(described.Name, definition.Revision))
	}
}

// Plan says what a config would do to the services. labels are by node ID.
func (s *Services) Plan(ctx context.Context, next *config.Config, labels map[string]config.Labels) ([]string, error) {
	v, _, err := s.view(ctx)
	return s.scheduler.Plan(v, next.Services, labels), err
}

// Abandon frees a replica from the node that has its data.
func (s *Services) Abandon(ctx context.Context, request api.AbandonRequest) (done api.Abandoned, err error) {
	v, _, err := s.view(ctx)
	if err == nil {
		done.Node, err = s.scheduler.Abandon(ctx, v, request.Replica)
	}
	return done, err
}

// WhatIf works out the loss of a node, or of all nodes with a label.
func (s *Services) WhatIf(ctx context.Context, status api.Status, request api.WhatIfRequest) (api.WhatIf, error) {
	result := api.WhatIf{Addresses: []api.Move{}}
	label, value, byLabel := strings.Cut(request.Lose, "=")
	if byLabel && label == config.NodeLabel {
		request.Lose, byLabel = value, false
	}
	var names []string
	for _, n := range status.Nodes {
		names = append(names, n.Name)
		got, has := n.Labels[label]
		if byLabel && has && got == value || !byLabel && strings.EqualFold(n.Name, request.Lose) {
			result.Nodes = append(result.Nodes, n.Name)
		}
	}
	if len(result.Nodes) == 0 && byLabel {
		return result, fmt.Errorf("no node has the label %q; `drover status` lists the labels", request.Lose)
	} else if len(result.Nodes) == 0 {
		return result, fmt.Errorf("no node is named %q; there are %s", request.Lose, strings.Join(names, ", "))
	}
	lost := func(name string) bool { return slices.Contains(result.Nodes, name) }
	result.Store.Left = votesLeft(status.Nodes, s.opts.Control.Voters(), result.Nodes)
	result.Store.Voters, result.Store.Quorum = status.Store.Voters, status.Store.Quorum && result.Store.Left > status.Store.Voters/2
	for _, a := range status.Addresses {
		move := (api.Move{Address: a.Name, From: a.Holder})
		if a.Exclusive && !keepsMajority(status.Nodes, a.Voters, result.Nodes) {
			move.Reason = "it is exclusive, and no majority of the voters is left"
			result.Addresses = append(result.Addresses, move)
		} else if lost(a.Holder) {
			if left := slices.DeleteFunc(slices.Clone(a.Standbys), lost); len(left) > 0 {
				move.To = left[0]
			}
			result.Addresses = append(result.Addresses, move)
		}
	}
	v, _, err := s.view(ctx)
	result.Services = s.scheduler.WhatIf(v, result.Nodes, result.Store.Quorum)
	if len(result.Nodes) == 1 {
		result.Drain = s.scheduler.Obstacles(v, result.Nodes[0])
	}
	return result, err
}

// Obstacles lists the services that cannot spare their replicas on a node.
func (s *Services) Obstacles(ctx context.Context, node string) ([]api.Obstacle, error) {
	v, _, err := s.view(ctx)
	return s.scheduler.Obstacles(v, node), err
}

// keepsMajority reports whether most voters of a lease are up and not among the lost. They need no store.
func keepsMajority(nodes []api.Node, voters, lost []string) bool {
	left := slices.DeleteFunc(slices.Clone(nodes), func(n api.Node) bool {
		return n.State == api.NodeDown || !slices.Contains(voters, n.Name) || slices.Contains(lost, n.Name)
	})
	return len(left) > len(voters)/2
}

// votesLeft counts the voters that work and are not among the lost. A node can be
// up while its store is not, as on a full disk.
func votesLeft(nodes []api.Node, voters []wire.Voter, lost []string) (left int) {
	for _, n := range nodes {
		votes := slices.ContainsFunc(voters, func(v wire.Voter) bool { return v.ID == n.ID && v.Up })
		if votes && n.State != api.NodeDown && !slices.Contains(lost, n.Name) {
			left++
		}
	}
	return left
}
