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

// handOver asks the holder of an address to move it.
type handOver struct {
	Address string  `json:"address"`
	To      mesh.ID `json:"to,omitzero"` // zero: the first standby
}

func (n *node) handOver(ctx context.Context, req handOver) (api.Move, error) {
	return n.loop.Move(ctx, req.Address, req.To)
}

// findMember finds a live node by name or address.
func findMember(members []mesh.Member, name string) (mesh.Member, error) {
	var names []string
	for _, m := range members {
		names = append(names, m.Name)
		if !strings.EqualFold(m.Name, name) && (!m.Alive || m.Addr.String() != name) {
			continue
		}
		if !m.Alive {
			return m, fmt.Errorf("%s is down", m.Name)
		}
		return m, nil
	}
	return mesh.Member{}, fmt.Errorf("no node is named %q; there are %s", name, strings.Join(names, ", "))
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
func (n *node) move(ctx context.Context, req api.MoveRequest) (move api.Move, err error) {
	seen, err := n.loop.Snapshot(ctx)
	if err != nil {
		return move, err
	}
	a, err := findAddress(seen.Addresses, req.Address)
	if err != nil {
		return move, err
	}
	members, order := n.members(seen), handOver{Address: a.Name}
	i := slices.IndexFunc(members, func(m mesh.Member) bool { return m.ID == seen.Holders[a.Name] })
	if i < 0 || a.Holder == "" {
		return move, fmt.Errorf("no node holds %s: %s", a.Name, a.Reason)
	}
	holder := members[i]
	if req.To != "" {
		to, err := findMember(members, req.To)
		if err != nil || to.ID == holder.ID {
			return api.Move{Address: a.Name, From: holder.Name, To: holder.Name}, err
		}
		order.To, req.To = to.ID, to.Name
	}
	if holder.ID == n.mesh.Self().ID {
		move, err = n.handOver(ctx, order)
	} else {
		move, err = callPeer(ctx, n.peers, holder, peerMove, order)
	}
	if err != nil {
		return move, fmt.Errorf("cannot move %s: %w%s", a.Name, err, n.whyUnfit(ctx, a.Name, req.To))
	}
	n.catchUp(ctx, move)
	return move, nil
}

// whyUnfit gives the reasons of one node, or of all, as the end of a sentence.
func (n *node) whyUnfit(ctx context.Context, address, node string) (reasons string) {
	status, _ := n.status(ctx, api.None{}) // the refusal stands without them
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
func (n *node) catchUp(ctx context.Context, moves ...api.Move) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	for _, move := range moves {
		if n.loop.AwaitHolder(ctx, move.Address, move.To) != nil {
			return
		}
	}
}

func (n *node) drain(ctx context.Context, req api.DrainRequest) (result api.DrainResult, err error) {
	seen, err := n.loop.Snapshot(ctx)
	if err != nil {
		return result, err
	}
	m, err := findMember(n.members(seen), req.Node)
	if err != nil {
		return result, err
	}
	if m.ID == n.mesh.Self().ID {
		return n.drainSelf(ctx, req)
	}
	result, err = callPeer(ctx, n.peers, m, peerDrain, req)
	n.catchUp(ctx, result.Moves...)
	return result, err
}

func (n *node) drainSelf(ctx context.Context, req api.DrainRequest) (api.DrainResult, error) {
	name := n.mesh.Self().Name
	if req.Resume {
		n.journal.Record(notice.NodeResumed, name, "resumed by an operator")
	} else {
		n.journal.Record(notice.NodeDrained, name, "drained by an operator")
	}
	n.services.SetDrained(!req.Resume)
	// A node with a failing disk is one that must still be drainable.
	result, err := n.loop.SetDrained(ctx, !req.Resume)
	if failed := n.data.writeState(state{Drained: !req.Resume}); failed != nil {
		err = errors.Join(err, fmt.Errorf("done, but %s will forget it at a restart: %w", name, failed))
	}
	return result, err
}
