package cluster

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/netip"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/client/pkg/v3/transport"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"

	"drover/internal/api"
	"drover/internal/config"
	"drover/internal/lab"
)

// Ask is Status without the cost of a process.
func (n *Node) Ask(ctx context.Context) (api.Status, error) {
	return api.NewClient(n.DataDir()).Status(ctx)
}

// Stores lists the store processes: one, or none between two.
func (n *Node) Stores() ([]int, error) { return n.Keeper.Children("store-process") }

// AwaitStore waits until all the nodes run one revision of one store, which has
// exactly so many voters and learners, all among these nodes and healthy.
func AwaitStore(ctx context.Context, voters, learners int, nodes ...*Node) (api.Status, error) {
	var missing error
	for ; ctx.Err() == nil; time.Sleep(150 * time.Millisecond) {
		first, err := StoreWhole(ctx, voters, learners, nodes...)
		if err == nil {
			return first, nil
		} else if ctx.Err() == nil {
			missing = err
		}
	}
	return api.Status{}, fmt.Errorf("no store of %d voters and %d learners: %w", voters, learners, missing)
}

// StoreWhole is one look of AwaitStore.
func StoreWhole(ctx context.Context, voters, learners int, nodes ...*Node) (api.Status, error) {
	first, err := nodes[0].Ask(ctx)
	for _, n := range nodes {
		status := first
		if err == nil && n != nodes[0] {
			status, err = n.Ask(ctx)
		}
		if err == nil {
			err = wholeStore(status, first, voters, learners, nodes)
		}
	}
	return first, err
}

func wholeStore(s, first api.Status, voters, learners int, nodes []*Node) error {
	roles := map[api.StoreRole]int{}
	for _, m := range s.Nodes {
		if slices.ContainsFunc(nodes, func(n *Node) bool { return n.IP() == m.Address }) && m.State != api.NodeDown {
			roles[m.Store]++
		} else if m.Store != api.StoreNone {
			return fmt.Errorf("%s sees %s as a %s", s.Node, m.Name, m.Store)
		}
	}
	if !s.Store.Quorum || s.Store.Voters != voters || s.Store.Survives != (voters-1)/2 || s.Store != first.Store ||
		roles[api.StoreVoter] != voters || roles[api.StoreLearner] != learners || s.Revision == 0 || s.Revision != first.Revision {
		return fmt.Errorf("%s sees revision %d, %+v, roles %v, warnings %v", s.Node, s.Revision, s.Store, roles, s.Warnings)
	}
	return nil
}

// Credentials runs `drover store credentials` into the node's folder "pki".
func (n *Node) Credentials() (*tls.Config, error) {
	return n.CredentialsIn(filepath.Join(n.Dir(), "pki"))
}

// CredentialsIn is Credentials with another folder, and for the keys with some prefixes if any are given.
func (n *Node) CredentialsIn(dir string, prefixes ...string) (*tls.Config, error) {
	args := []string{"store", "credentials", dir}
	for _, prefix := range prefixes {
		args = append(args, "--prefix", prefix)
	}
	if _, err := n.CLI(args...); err != nil {
		return nil, err
	}
	return transport.TLSInfo{
		TrustedCAFile: filepath.Join(dir, "ca.crt"), CertFile: filepath.Join(dir, "client.crt"), KeyFile: filepath.Join(dir, "client.key"),
	}.ClientConfig()
}

// StoreClient connects from a host to the store's gateway at some addresses.
func StoreClient(from *lab.Host, credentials *tls.Config, gateways ...netip.Addr) (*clientv3.Client, error) {
	var endpoints []string
	for _, addr := range gateways {
		endpoints = append(endpoints, "https://"+netip.AddrPortFrom(addr, config.DefaultPorts.Gateway()).String())
	}
	return clientv3.New(clientv3.Config{Endpoints: endpoints, TLS: credentials, Logger: zap.NewNop(), DialOptions: []grpc.DialOption{
		grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) { return from.Dial(ctx, "tcp", address) }),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff: backoff.Config{BaseDelay: 100 * time.Millisecond, Multiplier: 1.5, MaxDelay: time.Second}, MinConnectTimeout: 5 * time.Second,
		}),
	}})
}

// Writer writes one new key after another, and remembers which were acknowledged.
type Writer struct {
	client *clientv3.Client
	stop   func()
	acked  []string
	count  atomic.Int64

	mu       sync.Mutex
	failures []error
}

const writerPrefix = "written/"

// Write starts a Writer.
func Write(client *clientv3.Client) *Writer {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	w := &Writer{client: client, stop: func() { cancel(); running.Wait() }}
	running.Go(func() {
		for i := 0; ctx.Err() == nil; i++ {
			key := writerPrefix + strconv.Itoa(i)
			attempt, cancel := context.WithTimeout(ctx, 15*time.Second)
			if _, err := client.Put(attempt, key, ""); err == nil {
				w.acked = append(w.acked, key)
				w.count.Add(1)
			} else if ctx.Err() == nil {
				w.mu.Lock()
				w.failures = append(w.failures, err)
				w.mu.Unlock()
			}
			cancel()
			time.Sleep(20 * time.Millisecond)
		}
	})
	return w
}

// Acknowledged is the number of writes that have succeeded.
func (w *Writer) Acknowledged() int64 { return w.count.Load() }

// Failures lists the writes that have failed.
func (w *Writer) Failures() []error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.failures)
}

// Stop ends the writing.
func (w *Writer) Stop() { w.stop() }

// Lost ends the writing, and lists the acknowledged keys that the store lacks.
func (w *Writer) Lost(ctx context.Context) ([]string, error) {
	w.stop()
	response, err := w.client.Get(ctx, writerPrefix, clientv3.WithPrefix(), clientv3.WithKeysOnly())
	if err != nil {
		return nil, err
	}
	stored := map[string]bool{}
	for _, kv := range response.Kvs {
		stored[string(kv.Key)] = true
	}
	return slices.DeleteFunc(slices.Clone(w.acked), func(key string) bool { return stored[key] }), nil
}
