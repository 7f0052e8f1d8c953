package keeper

import (
	"context"
	"net/http"
	"slices"

	"drover/internal/api"
	"drover/internal/keeper/orphans"
	"drover/internal/mesh"
	"drover/internal/notice"
)

var peerWill = api.Route[orphans.Will, api.None]{Method: http.MethodPost, Path: "/peer/v1/will"}

// heirsPerAddress is how many of an address's standbys are told of its connections.
const heirsPerAddress = 2

func (n *node) newOrphans(self mesh.ID) *orphans.Executor {
	return orphans.New(orphans.Options{
		Log: n.log.Logger, Self: self, Kernel: orphans.Linux, Election: n.succession,
		Tell: func(ctx context.Context, heir mesh.Member, will orphans.Will) error {
			_, err := ask(ctx, n.cluster, heir, peerWill, will, nil)
			return err
		},
	})
}

// electionEvent records what the election reports: a move, or a node that came or went.
func (n *node) electionEvent(kind notice.Kind, subject, message string) {
	n.journal.Record(kind, subject, message)
	n.orphans.Changed()
}

func (n *node) receiveWill(_ context.Context, will orphans.Will) (api.None, error) {
	n.orphans.Receive(will)
	for _, m := range n.mesh.Members() {
		if m.ID == will.From {
			n.log.Debug("told of lasting connections", "node", m.Name, "connections", len(will.Connections))
		}
	}
	return api.None{}, nil
}

// succession says who would serve this node's floating addresses if it died.
func (n *node) succession(ctx context.Context) (orphans.Election, error) {
	seen, err := n.loop.Outline(ctx)
	if err != nil {
		return orphans.Election{}, err
	}
	view, self := orphans.Election{Alive: map[mesh.ID]bool{}}, n.mesh.Self().ID
	var heirs []string
	for _, a := range seen.Addresses {
		holds := seen.Holders[a.Name] == self
		if holds {
			view.Held = append(view.Held, a.IPs...)
		}
		if holds || seen.Own[a.Name].Draining {
			view.Served = append(view.Served, a.IPs...)
			heirs = append(append(heirs, a.Holder), a.Standbys[:min(len(a.Standbys), heirsPerAddress)]...)
		}
	}
	for _, m := range n.cluster.members(seen) {
		view.Alive[m.ID] = m.Alive
		if m.Alive && m.ID != self && slices.Contains(heirs, m.Name) {
			view.Heirs = append(view.Heirs, m)
		}
	}
	return view, nil
}
