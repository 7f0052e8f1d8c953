package keeper

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"drover/internal/api"
	"drover/internal/keeper/floating"
	"drover/internal/kube/drain"
	"drover/internal/mesh"
	"drover/internal/notice"
)

var quiet = slog.New(slog.DiscardHandler)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func refuses(t *testing.T, err error, words ...string) {
	t.Helper()
	for _, word := range words {
		if err == nil || !strings.Contains(err.Error(), word) {
			t.Errorf("it gives %v, want %q", err, word)
		}
	}
}

// A herd is three keepers that call each other in memory, around one election with the
// address "front". Gossip takes them all for alive.
type herd struct {
	nodes  []*testNode
	holder *testNode // nil: none
}

type testNode struct {
	*maintenance
	herd   *herd
	member mesh.Member
	routes *http.ServeMux

	down, cutOff             bool // by the election's word, and on the node-to-node port
	drained, servicesDrained bool
	obstacles                []api.Obstacle
	unfit                    string
	events                   notice.Events

	apiError       error // of Kubernetes
	runsKubernetes bool
}

func newHerd(t *testing.T) (h *herd, n1, n2, n3 *testNode) {
	h = &herd{}
	for i := 1; i <= 3; i++ {
		n := &testNode{herd: h, routes: http.NewServeMux()}
		n.member = mesh.Member{ID: mesh.ID(i), Name: fmt.Sprint("n", i), Addr: netip.AddrFrom4([4]byte{192, 0, 2, byte(i)}), Alive: true}
		n.maintenance = &maintenance{
			cluster:  &cluster{membership: n, outline: h.outline, client: peerClient{&http.Client{Transport: h}, 7642}},
			election: n, data: &dataDir{path: t.TempDir()}, status: h.status,
			record:        func(kind notice.Kind, subject, message string) { n.events.Add(kind, subject, "%s", message) },
			drainServices: func(drained, _ bool) { n.servicesDrained = drained },
			obstacles:     func(context.Context, string) ([]api.Obstacle, error) { return n.obstacles, nil },

			drainStore: func(bool) {}, decisiveVote: func() bool { return false },
			kubernetes:     func(context.Context, drain.Request) (drain.Answer, error) { return drain.Answer{}, n.apiError },
			runsKubernetes: func() bool { return n.runsKubernetes },
		}
		peerMove.Serve(n.routes, n.handOver)
		peerDrain.Serve(n.routes, n.drainSelf)
		h.nodes = append(h.nodes, n)
	}
	h.holder = h.nodes[0]
	return h, h.nodes[0], h.nodes[1], h.nodes[2]
}

func (h *herd) RoundTrip(request *http.Request) (*http.Response, error) {
	for _, n := range h.nodes {
		if request.URL.Hostname() == n.member.Addr.String() && !n.cutOff {
			answer := httptest.NewRecorder()
			n.routes.ServeHTTP(answer, request)
			return answer.Result(), nil
		}
	}
	return nil, errors.New("no route to host")
}

func (h *herd) outline(context.Context) (floating.Snapshot, error) {
	front := api.Address{Name: "front", IPs: []netip.Addr{netip.MustParseAddr("192.0.2.100")}, Reason: "all are unfit"}
	seen := floating.Snapshot{Holders: map[string]mesh.ID{}, Alive: map[mesh.ID]netip.Addr{}}
	if h.holder != nil {
		front.Holder, seen.Holders["front"] = h.holder.member.Name, h.holder.member.ID
	}
	for _, n := range h.nodes {
		if !n.down {
			seen.Alive[n.member.ID] = n.member.Addr
		}
		if n.unfit != "" {
			front.Unfit = append(front.Unfit, api.Unfit{Node: n.member.Name, Reason: n.unfit})
		}
	}
	seen.Addresses = []api.Address{front}
	return seen, nil
}

func (h *herd) status(ctx context.Context, _ api.None) (api.Status, error) {
	seen, err := h.outline(ctx)
	return api.Status{Addresses: seen.Addresses}, err
}

func (n *testNode) Self() mesh.Member { return n.member }

func (n *testNode) Members() (members []mesh.Member) {
	for _, other := range slices.Backward(n.herd.nodes) {
		members = append(members, other.member)
	}
	return members
}

func (n *testNode) Move(_ context.Context, address string, to mesh.ID) (api.Move, error) {
	if n.herd.holder != n {
		return api.Move{}, errors.New("it was asked of a node that does not hold it")
	}
	for _, next := range n.herd.nodes {
		if next != n && next.unfit == "" && !next.drained && (to == 0 || to == next.member.ID) {
			n.herd.holder = next
			return api.Move{Address: address, From: n.member.Name, To: next.member.Name}, nil
		}
	}
	return api.Move{}, errors.New("no node can take it")
}

func (n *testNode) AwaitHolder(context.Context, string, string) error { return nil }

func (n *testNode) SetDrained(ctx context.Context, drained bool) (result api.DrainResult, err error) {
	n.drained = drained
	if drained && n.herd.holder == n {
		move, err := n.Move(ctx, "front", 0)
		return api.DrainResult{Moves: []api.Move{move}}, err
	}
	return result, nil
}
