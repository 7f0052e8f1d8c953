package keeper

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"drover/internal/api"
	"drover/internal/kube/drain"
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

	drainStore     func(drained bool)
	decisiveVote   func() bool // the store has no quorum without this node
	kubernetes     func(context.Context, drain.Request) (drain.Answer, error)
	runsKubernetes func() bool

	mu      sync.Mutex // held across each change of the state, and guards forced
	state   atomic.Pointer[state]
	forced  bool          // which a restart forgets
	changed chan struct{} // the state
}

func (n *node) openMaintenance(s state) {
	n.maintenance = &maintenance{
		cluster: n.cluster, election: n.loop, data: n.data, record: n.journal.Record, status: n.status,
		drainServices: n.services.SetDrained, obstacles: n.services.Obstacles,
		drainStore: n.plane.SetDrained, decisiveVote: n.plane.HasDecisiveVote,
		kubernetes: n.kubernetes.Drain, runsKubernetes: func() bool { return n.running().written.KubeCluster() != nil },
		changed: make(chan struct{}, 1),
	}
	n.maintenance.state.Store(&s)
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
