package keeper

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"drover/internal/api"
	"drover/internal/runner"
)

var peerLogs = api.Route[api.LogRequest, api.Logs]{Method: http.MethodPost, Path: "/peer/v1/logs"}

func (n *node) ownLogs(_ context.Context, request api.LogRequest) (api.Logs, error) {
	return runner.Logs(n.data.path, n.mesh.Self().Name, request), nil
}

// logs merges what the nodes have of a service's output.
func (n *node) logs(ctx context.Context, request api.LogRequest) (api.Logs, error) {
	members := n.cluster.all(ctx)
	all := api.Logs{Lines: []api.LogLine{}, Cursors: map[string]int64{}, Missing: map[string]string{}}
	for _, r := range askAll(ctx, 5*time.Second, n.cluster, members, peerLogs, request, n.ownLogs) {
		if r.err != nil {
			all.Missing[r.from.Name] = r.err.Error()
		}
		all.Lines, all.More = append(all.Lines, r.answer.Lines...), all.More || r.answer.More
		maps.Copy(all.Cursors, r.answer.Cursors)
	}
	all.Lines = slices.DeleteFunc(all.Lines, func(line api.LogLine) bool { return line.Time.Before(request.Since) })
	slices.SortStableFunc(all.Lines, func(a, b api.LogLine) int { return a.Time.Compare(b.Time) })
	// A service that has left the config may still have logs, and so cursors
	// besides the one of each node.
	cfg, hasLogs := n.running().cfg, len(all.Cursors) > len(members)-len(all.Missing)
	_, isJob := cfg.Job(request.Service)
	if _, known := cfg.Service(request.Service); !known && !isJob && !hasLogs && len(request.Cursors) == 0 {
		names := []string{}
		for _, s := range cfg.Services {
			names = append(names, s.Name)
		}
		for _, job := range cfg.Jobs {
			names = append(names, "the job "+job.Name)
		}
		if len(names) == 0 {
			return all, fmt.Errorf("no service is named %q; the config has none", request.Service)
		}
		return all, fmt.Errorf("no service is named %q; the config has %s", request.Service, strings.Join(names, ", "))
	}
	return all, nil
}
