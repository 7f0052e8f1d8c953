package keeper

import (
	"context"
	"net/http"
	"time"

	"drover/internal/api"
	"drover/internal/keeper/jobs"
	"drover/internal/mesh"
	"drover/internal/runner"
)

var peerClock = api.Route[api.None, time.Time]{Method: http.MethodGet, Path: "/peer/v1/clock"}

func ownClock(context.Context, api.None) (time.Time, error) { return time.Now().UTC(), nil }

func (n *node) openJobs(options runner.Options) (err error) {
	n.jobs, err = jobs.New(jobs.Options{
		Log: n.log.Logger, Control: n.plane, Runner: options, Cluster: n.jobCluster, Clock: n.clockOf, Event: n.journal.Record,
	})
	return err
}

func jobMember(m mesh.Member) jobs.Member {
	return jobs.Member{Name: m.Name, Labels: m.Labels, Up: m.Alive}
}

func (n *node) jobCluster(ctx context.Context) (jobs.Cluster, error) {
	seen, err := n.loop.Outline(ctx)
	cluster, self := jobs.Cluster{Drained: seen.Drained}, n.mesh.Self().ID
	for _, m := range n.cluster.members(seen) {
		if m.ID == self {
			cluster.Self = jobMember(m)
		} else {
			cluster.Others = append(cluster.Others, jobMember(m))
		}
	}
	return cluster, err
}

func (n *node) clockOf(ctx context.Context, name string) (time.Time, error) {
	m, err := n.cluster.find(ctx, name)
	if err != nil {
		return time.Time{}, err
	}
	return ask(ctx, n.cluster, m, peerClock, api.None{}, ownClock)
}

// nodesUp says of every node only whether it is up. It asks none of them.
func (n *node) nodesUp(ctx context.Context) (nodes []api.Node) {
	for _, m := range n.cluster.all(ctx) {
		nodes = append(nodes, api.Node{Name: m.Name, State: nodeState(m, report{})})
	}
	return nodes
}

func (n *node) describeJobs(ctx context.Context, status *api.Status, reports map[string]report) {
	refusals := map[string]map[string]string{}
	for name, r := range reports {
		refusals[name] = r.JobRefusals
	}
	n.jobs.Describe(status, n.nodesUp(ctx), refusals)
}

func (n *node) runJob(ctx context.Context, request api.JobRequest) (api.JobRun, error) {
	status, err := n.status(ctx, api.None{})
	if err != nil {
		return api.JobRun{}, err
	}
	return n.jobs.Ask(ctx, status, request.Job)
}

func (n *node) jobHistory(ctx context.Context, request api.JobRequest) ([]api.JobRun, error) {
	return n.jobs.History(n.nodesUp(ctx), request.Job)
}
