package keeper

import (
	"context"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"time"

	"drover/internal/api"
	"drover/internal/config"
	"drover/internal/keeper/revisions"
	"drover/internal/notice"
	"drover/internal/store/revision"
)

// The routes by which nodes share a config. They need no quorum.
var (
	peerPosition = api.Route[api.None, revision.Position]{Method: http.MethodGet, Path: "/peer/v1/position"}
	peerHead     = api.Route[api.None, revisions.Head]{Method: http.MethodGet, Path: "/peer/v1/head"}
	peerPrepare  = api.Route[config.Bundle, revisions.Verdict]{Method: http.MethodPost, Path: "/peer/v1/prepare"}
)

const (
	// askAtStartWithin is what a dead peer adds to a node's start.
	askAtStartWithin = 300 * time.Millisecond
	// sendWithin bounds a call that carries a whole config.
	sendWithin = 30 * time.Second
)

func (n *node) serveRevisions(mux *http.ServeMux) {
	own := n.plane.Revisions()
	peerPosition.Serve(mux, func(context.Context, api.None) (revision.Position, error) { return own.Head().Position, nil })
	peerHead.Serve(mux, func(context.Context, api.None) (revisions.Head, error) { return own.Head(), nil })
	peerPrepare.Serve(mux, func(_ context.Context, bundle config.Bundle) (revisions.Verdict, error) {
		return own.Prepare(bundle), nil
	})
}

// askForNewer asks every node that this one knows of for a newer revision, before it serves.
func (n *node) askForNewer(origin revisions.Origin) revisions.Origin {
	hosts := slices.Clone(origin.Config.Nodes.Seeds)
	var known []netip.Addr
	for _, m := range n.mesh.Members() {
		known = append(known, m.Addr)
	}
	if len(hosts) == 0 && len(known) < 2 { // `nodes` is a count, and it has met no other yet
		known = n.mesh.Nearby(askAtStartWithin)
	}
	for _, addr := range known {
		if addr.IsValid() && !slices.Contains(hosts, addr.String()) {
			hosts = append(hosts, addr.String())
		}
	}
	client := newPeerClient(n.keys, origin.Config.Ports, askAtStartWithin)
	return origin.CatchUp(func(own revision.Position) (revisions.Head, bool) {
		return client.newest(context.Background(), hosts, own)
	}, time.Now())
}

// newest fetches the newest revision that any of the hosts has, if it is after a position.
func (c peerClient) newest(ctx context.Context, hosts []string, than revision.Position) (head revisions.Head, found bool) {
	asking, cancel := context.WithTimeout(ctx, askWithin)
	defer cancel()
	positions := make([]revision.Position, len(hosts))
	var calls sync.WaitGroup
	for i, host := range hosts {
		calls.Go(func() { positions[i], _ = peerPosition.Call(asking, c.http, c.url(host), api.None{}) }) // silence is no revision
	}
	calls.Wait()
	best, at := "", than
	for i, position := range positions {
		if position.After(at) {
			best, at = hosts[i], position
		}
	}
	if best == "" {
		return head, false
	}
	fetching, cancel := context.WithTimeout(ctx, sendWithin)
	defer cancel()
	head, err := peerHead.Call(fetching, c.http, c.url(best), api.None{})
	return head, err == nil && head.Position.After(than)
}

// revisionPeers is the cluster as package revisions asks it.
type revisionPeers struct {
	*cluster
	report func(context.Context, api.None) (report, error)
}

func (p revisionPeers) Up(ctx context.Context) (names []string) {
	for _, m := range live(p.all(ctx)) {
		names = append(names, m.Name)
	}
	return names
}

func (p revisionPeers) Addresses(ctx context.Context) []api.Address {
	seen, _ := p.outline(ctx) // it fails only as the node stops
	return seen.Addresses
}

func (p revisionPeers) Newer(ctx context.Context, than revision.Position) (revisions.Head, bool) {
	var hosts []string
	for _, m := range p.others(ctx) {
		hosts = append(hosts, m.Addr.String())
	}
	return p.client.newest(ctx, hosts, than)
}

// Prepare takes a node that does not answer to have nothing against the config. If it
// has, the revision is undone.
func (p revisionPeers) Prepare(ctx context.Context, bundle config.Bundle) (verdicts []revisions.Verdict) {
	for _, r := range askAll(ctx, sendWithin, p.cluster, p.others(ctx), peerPrepare, bundle, nil) {
		r.answer.Node, r.answer.Silent = r.from.Name, r.err != nil
		verdicts = append(verdicts, r.answer)
	}
	return verdicts
}

func (p revisionPeers) Failures(ctx context.Context) (failures []api.Lag) {
	for _, r := range askAll(ctx, askWithin, p.cluster, live(p.all(ctx)), peerReport, api.None{}, p.report) {
		for _, message := range r.answer.Warnings.Messages(notice.ConfigBehind) {
			failures = append(failures, api.Lag{Node: r.from.Name, Reason: "it " + message})
		}
		if r.answer.Broken != "" {
			failures = append(failures, api.Lag{Node: r.from.Name, Reason: r.answer.Broken})
		}
	}
	return failures
}
