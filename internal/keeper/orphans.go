package keeper

import (
	"context"
	"net/http"
	"slices"
	"time"

	"drover/internal/api"
	"drover/internal/keeper/orphans"
	"drover/internal/mesh"
	"drover/internal/notice"
)

var (
	peerWill   = api.Route[orphans.Will, api.None]{Method: http.MethodPost, Path: "/peer/v1/will"}
	peerOpened = api.Route[orphans.Will, api.None]{Method: http.MethodPost, Path: "/peer/v1/opened"}
)

// heirsPerAddress is how many of an address's standbys are told of its connections.
const heirsPerAddress = 2

func (n *node) newOrphans(self mesh.ID) *orphans.Executor {
	// A handshake for each report would cost a busy node too much. A stalled report only times out.
	kept := newPeerClient(n.keys, n.running().cfg.Ports, dialPeerWithin)
	kept.keepConnections()
	return orphans.New(orphans.Options{
		Log: n.log.Logger, Self: self, Kernel: orphans.Linux, Election: n.succession,
		Tell: func(ctx context.Context, heir mesh.Member, will orphans.Will) error {
			_, err := ask(ctx, n.cluster, heir, peerWill, will, nil)
			return err
		},
		TellOpened: func(ctx context.Context, heir mesh.Member, report orphans.Will) error {
			_, err := peerOpened.Call(ctx, kept.http, kept.url(heir.Addr.String()), report)
			return err
		},
	})
}

func (c peerClient) keepConnections() {
	transport := c.http.Transport.(*http.Transport)
	transport.DisableKeepAlives, transport.IdleConnTimeout = false, 30*time.Second
}

// electionEvent records what the election reports: a move, or a node that came or went.
func (n *node) electionEvent(kind notice.Kind, subject, message string) {
	n.journal.Record(kind, subject, message)
	n.orphans.Changed()
	n.kubernetes.Changed()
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

func (n *node) receiveOpened(_ context.Context, report orphans.Will) (api.None, error) {
	n.orphans.ReceiveOpened(report)
	n.log.Debug("told of new connections", "connections", len(report.Connections))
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
		holds := seen.Holders[a.Name] == self && (!a.Exclusive || a.Holder != "")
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
