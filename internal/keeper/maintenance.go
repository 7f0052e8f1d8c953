package keeper

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"drover/internal/api"
	"drover/internal/mesh"
	"drover/internal/notice"
)

// mover is the election, as an operator steers it.
type mover interface {
	Move(ctx context.Context, address string, to mesh.ID) (api.Move, error)
	AwaitHolder(ctx context.Context, address, holder string) error
	SetDrained(context.Context, bool) (api.DrainResult, error)
}

// maintenance carries out `move`, `drain` and `resume`, on whichever node they concern.
type maintenance struct {
	*cluster
	election      mover
	data          *dataDir
	record        notice.Recorder
	drainServices func(drained, forced bool)
	obstacles     func(ctx context.Context, node string) ([]api.Obstacle, error)
	status        func(context.Context, api.None) (api.Status, error)
}

// handOver asks the holder of an address to move it.
type handOver struct {
	Address string  `json:"address"`
	To      mesh.ID `json:"to,omitzero"` // zero: the first standby
}

func (m *maintenance) handOver(ctx context.Context, req handOver) (api.Move, error) {
	return m.election.Move(ctx, req.Address, req.To)
}

func findAddress(addresses []api.Address, name string) (api.Address, error) {
	ip, _ := netip.ParseAddr(name)
	var names []string
	for _, a := range addresses {
		names = append(names, a.Name)
		if a.Name == name || slices.Contains(a.IPs, ip) {
			return a, nil
		}
	}
	if len(names) == 0 {
		return api.Address{}, errors.New("the config has no addresses")
	}
	return api.Address{}, fmt.Errorf("no address is named %q; there are %s", name, strings.Join(names, ", "))
}

// move has the holder of an address hand it over, wherever that is.
func (m *maintenance) move(ctx context.Context, req api.MoveRequest) (move api.Move, err error) {
	seen, err := m.outline(ctx)
	if err != nil {
		return move, err
	}
	a, err := findAddress(seen.Addresses, req.Address)
	if err != nil {
		return move, err
	}
	members, order := m.members(seen), handOver{Address: a.Name}
	i := slices.IndexFunc(members, func(node mesh.Member) bool { return node.ID == seen.Holders[a.Name] })
	if i < 0 || a.Holder == "" {
		return move, fmt.Errorf("no node holds %s: %s", a.Name, a.Reason)
	}
	holder := members[i]
	if req.To != "" {
		to, err := m.find(ctx, req.To)
		if err != nil || to.ID == holder.ID {
			return api.Move{Address: a.Name, From: holder.Name, To: holder.Name}, err
		}
		order.To, req.To = to.ID, to.Name
	}
	move, err = ask(ctx, m.cluster, holder, peerMove, order, m.handOver)
	if err != nil {
		return move, fmt.Errorf("cannot move %s: %w%s", a.Name, err, m.whyUnfit(ctx, a.Name, req.To))
	}
	m.catchUp(ctx, move)
	return move, nil
}

// whyUnfit gives the reasons of one node, or of all, as the end of a sentence.
func (m *maintenance) whyUnfit(ctx context.Context, address, node string) (reasons string) {
	status, _ := m.status(ctx, api.None{}) // the refusal stands without them
	a, _ := findAddress(status.Addresses, address)
	for _, u := range a.Unfit {
		if node == "" || u.Node == node {
			reasons += fmt.Sprintf("; %s: %s", u.Node, u.Reason)
		}
	}
	return reasons
}

// catchUp waits a moment for this node to hear of moves that have been made, so
// that a status right after the command shows them.
func (m *maintenance) catchUp(ctx context.Context, moves ...api.Move) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	for _, move := range moves {
		if m.election.AwaitHolder(ctx, move.Address, move.To) != nil {
			return
		}
	}
}

func (m *maintenance) drain(ctx context.Context, req api.DrainRequest) (result api.DrainResult, err error) {
	node, err := m.find(ctx, req.Node)
	if err != nil {
		return result, err
	}
	// Placement keeps the replicas in any case. This keeps a drain that cannot end from beginning.
	if !req.Resume && !req.Force && node.Alive {
		obstacles, err := m.obstacles(ctx, node.Name)
		if err != nil {
			return result, err
		}
		if len(obstacles) > 0 {
			return result, api.RefuseDrain(node.Name, obstacles)
		}
	}
	result, err = ask(ctx, m.cluster, node, peerDrain, req, m.drainSelf)
	m.catchUp(ctx, result.Moves...)
	return result, err
}

func (m *maintenance) drainSelf(ctx context.Context, req api.DrainRequest) (api.DrainResult, error) {
	name := m.Self().Name
	switch {
	case req.Resume:
		m.record(notice.NodeResumed, name, "resumed by an operator")
	case req.Force:
		m.record(notice.NodeDrained, name, "drained by an operator, with force")
	default:
		m.record(notice.NodeDrained, name, "drained by an operator")
	}
	m.drainServices(!req.Resume, req.Force)
	// A node with a failing disk is one that must still be drainable.
	result, err := m.election.SetDrained(ctx, !req.Resume)
	if failed := m.data.writeState(state{Drained: !req.Resume}); failed != nil {
		err = errors.Join(err, fmt.Errorf("done, but %s will forget it at a restart: %w", name, failed))
	}
	return result, err
}
