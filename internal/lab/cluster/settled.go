package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"drover/internal/api"
	"drover/internal/wakeup"
)

// Settle waits until the nodes are ready for a fault: each of them sees all of
// them up, and for every address the same one holding it and the rest standing
// by. It returns the first node's status. When ctx ends, the error says what was
// still missing.
func Settle(ctx context.Context, nodes ...*Node) (api.Status, error) {
	for {
		if i := slices.IndexFunc(nodes, func(n *Node) bool { return !n.Alive() }); i >= 0 {
			return api.Status{}, notRunning(nodes[i])
		}
		status, err := Settled(context.WithoutCancel(ctx), nodes...)
		if err == nil {
			return status, nil
		}
		if !wakeup.Sleep(ctx, 150*time.Millisecond) {
			return api.Status{}, fmt.Errorf("the cluster did not settle: %w", err)
		}
	}
}

func notRunning(n *Node) error {
	if n.Keeper == nil {
		return fmt.Errorf("drover was not started on %s", n.Name)
	}
	lines := strings.Split(strings.TrimSpace(n.Keeper.Log()), "\n")
	return fmt.Errorf("drover has ended on %s; its last words:\n%s", n.Name, strings.Join(lines[max(0, len(lines)-5):], "\n"))
}

// Settled is one look of Settle.
func Settled(ctx context.Context, nodes ...*Node) (api.Status, error) {
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	var first api.Status
	for i, n := range nodes {
		status, err := n.Ask(ctx)
		if err != nil {
			return first, err
		}
		if i == 0 {
			first = status
		}
		sameHolder := func(a, b api.Address) bool { return a.Holder == b.Holder }
		if !slices.EqualFunc(first.Addresses, status.Addresses, sameHolder) {
			return first, fmt.Errorf("%s and %s name different holders", nodes[0].Name, n.Name)
		}
		if err := ready(status, nodes); err != nil {
			return first, fmt.Errorf("%s says: %w", n.Name, err)
		}
	}
	return first, nil
}

func ready(status api.Status, nodes []*Node) error {
	var missing []error
	for _, n := range nodes {
		i := slices.IndexFunc(status.Nodes, func(m api.Node) bool { return m.Name == n.Name })
		if i < 0 || status.Nodes[i].State != api.NodeUp {
			missing = append(missing, fmt.Errorf("%s is not up", n.Name))
		}
		for _, a := range status.Addresses {
			if a.Holder != n.Name && !slices.Contains(a.Standbys, n.Name) {
				missing = append(missing, fmt.Errorf("%s does not stand by for %s (unfit: %v)", n.Name, a.Name, a.Unfit))
			}
		}
	}
	for _, a := range status.Addresses {
		if !slices.ContainsFunc(nodes, func(n *Node) bool { return n.Name == a.Holder }) {
			missing = append(missing, fmt.Errorf("none of the nodes holds %s (%s)", a.Name, a.Reason))
		}
	}
	return errors.Join(missing...)
}

// Holder is the one of the nodes that holds the named address, going by status.
func Holder(status api.Status, address string, nodes []*Node) (*Node, error) {
	for _, a := range status.Addresses {
		for _, n := range nodes {
			if a.Name == address && a.Holder == n.Name {
				return n, nil
			}
		}
	}
	return nil, fmt.Errorf("%s names no holder of %s", status.Node, address)
}
