package keeper

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"drover/internal/api"
	"drover/internal/config"
	"drover/internal/keeper/floating"
	"drover/internal/mesh"
	"drover/internal/wakeup"
)

// askWithin bounds the wait for other nodes in a command that only looks.
const askWithin = 1500 * time.Millisecond

// membership is the nodes as gossip knows them.
type membership interface {
	Self() mesh.Member
	Members() []mesh.Member
}

// cluster finds the nodes, and asks them. It needs no quorum.
type cluster struct {
	membership
	outline func(context.Context) (floating.Snapshot, error) // of the election
	client  peerClient
}

// members lists all nodes by name. Alive is the election's word, which comes
// much sooner than gossip's.
func (c *cluster) members(seen floating.Snapshot) []mesh.Member {
	members, self := slices.Clone(c.Members()), c.Self().ID
	for i, m := range members {
		_, heard := seen.Alive[m.ID]
		relayed := slices.ContainsFunc(seen.Addresses, func(a api.Address) bool { return seen.Holders[a.Name] == m.ID })
		members[i].Alive = heard || relayed || m.ID == self
	}
	slices.SortFunc(members, func(a, b mesh.Member) int { return strings.Compare(a.Name, b.Name) })
	return members
}

// all is members by the election of the moment. If that does not answer, ctx has ended or
// the node is stopping, and the others count as down.
func (c *cluster) all(ctx context.Context) []mesh.Member {
	seen, _ := c.outline(ctx)
	return c.members(seen)
}

func live(members []mesh.Member) []mesh.Member {
	return slices.DeleteFunc(slices.Clone(members), func(m mesh.Member) bool { return !m.Alive })
}

// others lists the other nodes that are up.
func (c *cluster) others(ctx context.Context) []mesh.Member {
	return slices.DeleteFunc(live(c.all(ctx)), func(m mesh.Member) bool { return m.ID == c.Self().ID })
}

// find finds a live node by name or address.
func (c *cluster) find(ctx context.Context, name string) (mesh.Member, error) {
	var names []string
	for _, m := range c.all(ctx) {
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

// ask calls a route of the node-to-node API on one node. own answers for this node, and may be nil if m is another.
func ask[Request, Answer any](ctx context.Context, c *cluster, m mesh.Member, route api.Route[Request, Answer], request Request,
	own func(context.Context, Request) (Answer, error),
) (answer Answer, err error) {
	if m.ID == c.Self().ID {
		return own(ctx, request)
	}
	if !m.Alive {
		return answer, fmt.Errorf("%s is down", m.Name)
	}
	answer, err = route.Call(ctx, c.client.http, c.client.url(m.Addr.String()), request)
	if err != nil && !errors.As(err, new(*api.Refusal)) {
		err = fmt.Errorf("cannot reach %s on TCP port %d: %w", m.Name, c.client.port, err)
	}
	return answer, err
}

// reply is one node's answer to a question put to many.
type reply[Answer any] struct {
	from   mesh.Member
	answer Answer
	err    error
}

// askAll is ask for many nodes at once.
func askAll[Request, Answer any](ctx context.Context, within time.Duration, c *cluster, members []mesh.Member,
	route api.Route[Request, Answer], request Request, own func(context.Context, Request) (Answer, error),
) []reply[Answer] {
	ctx, cancel := context.WithTimeout(ctx, within)
	defer cancel()
	replies := make([]reply[Answer], len(members))
	wakeup.All(members, func(i int, m mesh.Member) {
		answer, err := ask(ctx, c, m, route, request, own)
		replies[i] = reply[Answer]{m, answer, err}
	})
	return replies
}

const dialPeerWithin = 3 * time.Second

// peerClient calls other nodes, over TLS that only holders of the secret speak.
type peerClient struct {
	http *http.Client
	port uint16
}

func newPeerClient(keys *mesh.Keys, ports config.Ports, dialWithin time.Duration) peerClient {
	return peerClient{port: ports.Peer(), http: &http.Client{Transport: &http.Transport{
		// A kept connection to a node that has since lost power would stall a call.
		TLSClientConfig: keys.ClientTLS(), DisableKeepAlives: true, TLSHandshakeTimeout: 5 * time.Second,
		DialContext: (&net.Dialer{Timeout: dialWithin}).DialContext,
	}}}
}

func (c peerClient) url(host string) string {
	return "https://" + net.JoinHostPort(host, strconv.Itoa(int(c.port)))
}
