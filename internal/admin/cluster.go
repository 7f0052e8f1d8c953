package admin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"drover/internal/api"
)

// change makes a change, and fails unless it is in effect on every node that is up.
func (n Node) change(ctx context.Context, req api.BackendRequest) error {
	result, err := n.Change(ctx, req)
	for _, lag := range result.Behind {
		if !lag.Down {
			err = errors.Join(err, fmt.Errorf("not yet in effect on %s: %s", asText(lag.Node), asText(lag.Reason)))
		}
	}
	return err
}

// countEverywhere makes scur of the servers that are out of service count all nodes.
// A script waits for it to be 0, and may be asking a node that has no clients.
func (n Node) countEverywhere(ctx context.Context, own api.Stats, rows []row) {
	leaving := slices.DeleteFunc(slices.Clone(rows), func(r row) bool {
		return r.cells["status"] != "DRAIN" && r.cells["status"] != "MAINT"
	})
	if len(leaving) == 0 {
		return
	}
	others, err := n.Others(ctx)
	counts := map[[2]string]int{}
	for _, stats := range append(others, own) {
		for _, pool := range stats.Pools {
			for _, b := range pool.Backends {
				counts[[2]string{proxyName(pool.Name), b.Address.String()}] += b.Connections
			}
		}
	}
	for _, r := range leaving {
		count := counts[[2]string{r.cells["pxname"], r.cells["addr"]}]
		r.cells["scur"] = strconv.Itoa(count)
		if count == 0 && err != nil {
			r.cells["scur"] = "" // a node that does not answer may have some
		}
	}
}
