package store_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"drover/internal/api"
	"drover/internal/config"
	"drover/internal/notice"
	"drover/internal/store"
	"drover/internal/store/seal"
	"drover/internal/store/wire"
)

func TestMain(m *testing.M) {
	if !slices.Contains(os.Args, store.ChildCommand) {
		os.Exit(m.Run())
	}
	if err := store.Child(context.Background()); err != nil {
		fmt.Fprintln(os.Stderr, "drover:", err)
		os.Exit(1)
	}
}

// node is a real store process on a loopback address, with this as its keeper.
type node struct {
	*store.Store
	stop func()

	mu      sync.Mutex
	inputs  wire.Inputs
	records wire.Records
	head    api.Revision
}

// subnets gives each test loopback addresses of its own.
var subnets atomic.Uint32

// newNodes starts blank nodes that found a store, and waits until it is whole.
func newNodes(t *testing.T, count int, settings config.Store) []*node {
	t.Helper()
	t.Parallel()
	inputs := wire.Inputs{Ports: 17640, Founders: config.Nodes{Count: count}, Settings: settings, Keys: []seal.Key{seal.NewKey()}}
	subnet := [4]byte{127, byte(1 + os.Getpid()%250), byte(subnets.Add(1))}
	for i := range count {
		subnet[3]++
		inputs.Nodes = append(inputs.Nodes, wire.Node{ID: fmt.Sprintf("%016x", i+1), Name: fmt.Sprint("n", i+1), Addr: netip.AddrFrom4(subnet), Up: true})
	}
	var nodes []*node
	for _, self := range inputs.Nodes {
		inputs.Self, inputs.GatewayAddr, inputs.Dir = self, self.Addr, t.TempDir()
		n := &node{inputs: inputs}
		n.start(t)
		nodes = append(nodes, n)
	}
	for _, n := range nodes {
		n.await(t, "a whole store", func(r wire.Report) bool {
			return r.Store.Quorum && len(r.Roles) == count && r.Store.Survives == (count-1)/2
		})
	}
	return nodes
}

func (n *node) start(t *testing.T) {
	options := &slog.HandlerOptions{}
	if os.Getenv("DROVER_DEBUG") != "" {
		options.Level = slog.LevelDebug
	}
	log := slog.New(slog.NewTextHandler(t.Output(), options)).With("node", n.inputs.Self.Name)
	n.Store = store.New(store.Options{
		Log: log,
		Head: func(head api.Revision) {
			n.change(func(w *wire.Inputs) { n.head, w.Running.Revision = head, head.Number })
		},
		Records: func(records wire.Records) {
			n.change(func(w *wire.Inputs) { n.records, w.Running.Index = records, records.Index })
		},
		Changed: func() {},
		Event:   func(_ notice.Kind, _, message string) { log.Info(message) },
	}, n.inputs)
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { n.Run(ctx) })
	n.stop = func() { cancel(); running.Wait() }
	t.Cleanup(n.stop)
}

func (n *node) change(change func(*wire.Inputs)) {
	n.mu.Lock()
	defer n.mu.Unlock()
	change(&n.inputs)
	n.Update(n.inputs)
}

func (n *node) await(t *testing.T, what string, done func(wire.Report) bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(n.Report()); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("no sign of %s: %+v", what, n.Report())
		}
	}
}

func warns(code string) func(wire.Report) bool {
	return func(r wire.Report) bool {
		return slices.ContainsFunc(r.Warnings, func(w api.Warning) bool { return w.Code.String() == code })
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func (n *node) credentials(t *testing.T, revoke bool, prefixes ...string) *tls.Config {
	request := api.CredentialsRequest{Name: "test", Valid: time.Hour, Revoke: revoke, Prefixes: prefixes}
	issued := must(ask(t.Context(), n, api.PostCredentials, request))
	config := &tls.Config{RootCAs: x509.NewCertPool(), Certificates: []tls.Certificate{must(tls.X509KeyPair(issued.Cert, issued.Key))}}
	config.RootCAs.AppendCertsFromPEM(issued.CA)
	return config
}

func (n *node) address(port uint16) string {
	return netip.AddrPortFrom(n.inputs.Self.Addr, port).String()
}

func (n *node) client(t *testing.T, config *tls.Config) *clientv3.Client {
	client := must(clientv3.New(clientv3.Config{
		Endpoints: []string{"https://" + n.address(n.inputs.Ports.Gateway())}, TLS: config, Logger: zap.NewNop(),
	}))
	t.Cleanup(func() { client.Close() })
	return client
}

func (n *node) Found(ctx context.Context, confirmed bool) (api.Upheaval, error) {
	return ask(ctx, n, api.PostFound, api.Confirmation{Confirmed: confirmed})
}

// ask calls a route that the keeper passes on to the store process.
func ask[Request, Answer any](ctx context.Context, n *node, route api.Route[Request, Answer], request Request) (Answer, error) {
	mux := http.NewServeMux()
	n.Routes(mux)
	server := httptest.NewServer(mux)
	defer server.Close()
	return route.Call(ctx, server.Client(), server.URL, request)
}
