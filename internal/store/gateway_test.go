package store_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"drover/internal/config"
	"drover/internal/store/wire"
)

func settings() config.Store { return config.Store{ReplaceAfter: time.Minute, Quota: 16 << 20} }

func TestOutsideClientsHaveTheirOwnKeySpace(t *testing.T) {
	nodes := newNodes(t, 2, settings())
	ctx, learner := t.Context(), nodes[1]
	must(nodes[0].Propose(ctx, wire.Proposal{Digest: "a", Content: []byte("config")}))
	credentials := nodes[0].credentials(t, false)
	client := learner.client(t, credentials)

	if all := must(client.Get(ctx, "", clientv3.WithFromKey())); all.Count != 0 {
		t.Fatalf("a new client sees %v", all.Kvs)
	}
	events := client.Watch(ctx, "", clientv3.WithPrefix(), clientv3.WithPrevKV(), clientv3.WithCreatedNotify())
	<-events
	must(nodes[0].Put(ctx, wire.Record{Key: "k", Value: []byte("1")}))
	lease := must(client.Grant(ctx, 60))
	must(client.Put(ctx, "drover/live/head", "mine", clientv3.WithLease(lease.ID)))
	if event := (<-events).Events[0]; string(event.Kv.Key) != "drover/live/head" || string(event.Kv.Value) != "mine" {
		t.Errorf("the first event is %v", event)
	}
	must(client.KeepAliveOnce(ctx, lease.ID))
	if keys := must(client.TimeToLive(ctx, lease.ID, clientv3.WithAttachedKeys())).Keys; string(keys[0]) != "drover/live/head" {
		t.Errorf("the lease has %q", keys)
	}
	nested := clientv3.OpTxn([]clientv3.Cmp{clientv3.Compare(clientv3.Version("drover/live/ring"), "=", 0)},
		[]clientv3.Op{clientv3.OpDelete("\x00", clientv3.WithFromKey(), clientv3.WithPrevKV())}, nil)
	txn := must(client.Txn(ctx).Then(nested).Commit())
	deleted := txn.Responses[0].GetResponseTxn().Responses[0].GetResponseDeleteRange().PrevKvs
	if len(deleted) != 1 || string(deleted[0].Key) != "drover/live/head" {
		t.Errorf("deleting everything deleted %v", deleted)
	}

	must(client.Compact(ctx, txn.Header.Revision))
	made := must(learner.Propose(ctx, wire.Proposal{Digest: "b", Content: []byte("next")}))
	if lags := must(learner.Await(ctx, wire.Goal{Revision: 2})); made.Revision.Number != 2 || len(lags) > 0 {
		t.Errorf("after a client's compaction: %+v, %v", made, lags)
	}
	if first := must(learner.Revision(ctx, 1)); string(first.Content) != "config" {
		t.Errorf("revision 1 is %q", first.Content)
	}

	members := must(client.MemberList(ctx)).Members
	if len(members) != 2 || !strings.HasSuffix(members[0].ClientURLs[0], ":17644") {
		t.Errorf("the members are %v", members)
	}
	conn := client.ActiveConnection()
	snapshot := must(pb.NewMaintenanceClient(conn).Snapshot(ctx, &pb.SnapshotRequest{}))
	for what, err := range map[string]error{
		"remove a member": second(pb.NewClusterClient(conn).MemberRemove(ctx, &pb.MemberRemoveRequest{ID: members[0].ID})),
		"enable auth":     second(pb.NewAuthClient(conn).AuthEnable(ctx, &pb.AuthEnableRequest{})),
		"raise an alarm":  second(pb.NewMaintenanceClient(conn).Alarm(ctx, &pb.AlarmRequest{Action: pb.AlarmRequest_ACTIVATE})),
		"take a lease":    second(pb.NewLeaseClient(conn).LeaseGrant(ctx, &pb.LeaseGrantRequest{ID: -1, TTL: 9})),
		"take a snapshot": second(snapshot.Recv()),
	} {
		if status.Code(err) != codes.PermissionDenied {
			t.Errorf("a client may %s: %v", what, err)
		}
	}

	gateway, peer := learner.address(17644), learner.address(17643)
	if page, err := fetch(credentials, gateway, "/health"); page != `{"health":"true"}` {
		t.Errorf("/health says %q, %v", page, err)
	}
	trusting := &tls.Config{Certificates: credentials.Certificates, InsecureSkipVerify: true}
	if _, err := fetch(trusting, peer, "/members"); err == nil {
		t.Error("a client's certificate opens the peer port")
	}
	if _, err := fetch(&tls.Config{RootCAs: credentials.RootCAs}, gateway, "/health"); err == nil {
		t.Error("the gateway needs no certificate")
	}
	renewed := nodes[0].credentials(t, true)
	must(learner.client(t, renewed).Get(ctx, "k"))
	if _, err := fetch(trusting, gateway, "/health"); err == nil {
		t.Error("revoked credentials still work")
	}
}

func second[T any](_ T, err error) error { return err }

func fetch(config *tls.Config, address, path string) (string, error) {
	client := http.Client{Transport: &http.Transport{TLSClientConfig: config.Clone(), DisableKeepAlives: true, ForceAttemptHTTP2: true}}
	response, err := client.Get("https://" + address + path)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	return string(page), err
}

func TestTheDatabaseStaysWithinItsQuota(t *testing.T) {
	n := newNodes(t, 2, settings())[0]
	client, value := n.client(t, n.credentials(t, false)), strings.Repeat("x", 512<<10)
	put := func(key string) error {
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
		defer cancel()
		return second(client.Put(ctx, key, value))
	}
	for range 3 * 32 {
		if err := put("same"); errors.Is(err, rpctypes.ErrNoSpace) {
			t.Fatal("one key's history has filled the store")
		}
	}

	for i := 0; !errors.Is(put(fmt.Sprint("live", i)), rpctypes.ErrNoSpace) || i < 40; i++ {
		if i > 200 {
			t.Fatal("100 MiB fit into a quota of 16")
		}
	}
	n.await(t, "the warning", func(r wire.Report) bool { return put(fmt.Sprint("live", time.Now())) != nil && warns("store-full")(r) })
	n.stop()
	n.start(t)
	n.await(t, "a deletion", func(wire.Report) bool {
		return second(client.Delete(t.Context(), "live", clientv3.WithPrefix())) == nil
	})
	n.await(t, "writes", func(r wire.Report) bool { return !warns("store-full")(r) && put("same") == nil })
}

func TestFirstCredentialsAskedOfAllNodesAtOnceAllWork(t *testing.T) {
	nodes := newNodes(t, 3, settings())
	issued := make([]*tls.Config, len(nodes))
	var asking sync.WaitGroup
	for i, n := range nodes {
		asking.Go(func() { issued[i] = n.credentials(t, false) })
	}
	asking.Wait()
	for i, n := range nodes {
		for _, credentials := range issued {
			if _, err := fetch(credentials, n.address(17644), "/version"); err != nil {
				t.Errorf("node %d: %v", i+1, err)
			}
		}
	}
}
