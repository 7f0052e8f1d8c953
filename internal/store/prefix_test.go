package store_test

import (
	"crypto/x509"
	"errors"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

func TestAPrefixKeepsAClientFromOthersKeys(t *testing.T) {
	n, ctx := newNodes(t, 1, settings())[0], t.Context()
	const secret = "/registry/secrets/a"
	all := n.client(t, n.credentials(t, false))
	first := must(all.Put(ctx, secret, "first")).Header.Revision
	must(all.Put(ctx, secret, "second"))
	must(all.Put(ctx, "/service/early", "1"))
	credentials := n.credentials(t, false, "/service/", "flag")
	own := n.client(t, credentials)

	must(own.Put(ctx, "flag", "1"))
	if got := must(own.Get(ctx, "/service/", clientv3.WithPrefix())).Kvs; len(got) != 1 || string(got[0].Key) != "/service/early" {
		t.Errorf("of its earlier keys it finds %v", got)
	}
	conn := own.ActiveConnection()
	streamed := must(pb.NewKVClient(conn).RangeStream(ctx, &pb.RangeRequest{Key: []byte(secret)}))
	snapshot := must(pb.NewMaintenanceClient(conn).Snapshot(ctx, &pb.SnapshotRequest{}))
	peek := []clientv3.Cmp{clientv3.Compare(clientv3.Value(secret), ">", "m")}
	wide := clientv3.Compare(clientv3.Version("/service/"), "=", 0).WithRange("z")
	deep := clientv3.OpTxn(nil, nil, []clientv3.Op{clientv3.OpDelete(secret)})
	for what, err := range map[string]error{
		"read":                  second(own.Get(ctx, secret)),
		"read a stream":         second(streamed.Recv()),
		"count all":             second(own.Get(ctx, "", clientv3.WithPrefix(), clientv3.WithCountOnly())),
		"read on from its own":  second(own.Get(ctx, "/service/", clientv3.WithFromKey())),
		"read past its own":     second(own.Get(ctx, "/service/", clientv3.WithRange("/service0\x00"))),
		"read between its own":  second(own.Get(ctx, "/service/", clientv3.WithRange("flag"))),
		"write":                 second(own.Put(ctx, "/service", "")),
		"delete":                second(own.Delete(ctx, "/", clientv3.WithPrefix())),
		"compare":               second(own.Txn(ctx).If(peek...).Commit()),
		"compare a range":       second(own.Txn(ctx).If(wide).Commit()),
		"compare in the depths": second(own.Txn(ctx).Then(clientv3.OpTxn(peek, nil, nil)).Commit()),
		"delete in the depths":  second(own.Txn(ctx).Else(deep).Commit()),
		"take a snapshot":       second(snapshot.Recv()),
		"hash":                  second(pb.NewMaintenanceClient(conn).HashKV(ctx, &pb.HashKVRequest{})),
	} {
		if status.Code(err) != codes.PermissionDenied {
			t.Errorf("it may %s: %v", what, err)
		}
	}
	if _, err := own.Get(ctx, "health"); !errors.Is(err, rpctypes.ErrPermissionDenied) {
		t.Errorf("etcdctl would take it for unhealthy: %v", err)
	}

	events := own.Watch(ctx, "/service/", clientv3.WithPrefix(), clientv3.WithCreatedNotify())
	<-events
	refused := <-own.Watch(ctx, "", clientv3.WithPrefix(), clientv3.WithRev(first))
	if err := refused.Err(); err == nil || !strings.Contains(err.Error(), `begin with "flag" or "/service/"`) {
		t.Errorf("a watch on all keys gives %v, %v", refused.Events, err)
	}
	last := must(own.Put(ctx, "/service/late", "1")).Header.Revision
	if got := <-events; len(got.Events) != 1 {
		t.Errorf("beside a refused watch, another gives %+v", got)
	}

	must(own.Compact(ctx, last))
	if got, err := all.Get(ctx, secret, clientv3.WithRev(first)); err != nil || string(got.Kvs[0].Value) != "first" {
		t.Errorf("after its compaction, another's history is %v, %v", got, err)
	}
	if _, err := own.Compact(ctx, last+1000); !errors.Is(err, rpctypes.ErrFutureRev) {
		t.Errorf("compacting the future gives %v", err)
	}

	// This is how the gateway of an earlier release verifies its clients.
	earlier := x509.VerifyOptions{Roots: credentials.RootCAs, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}
	if _, err := credentials.Certificates[0].Leaf.Verify(earlier); !errors.As(err, new(x509.UnknownAuthorityError)) {
		t.Errorf("a gateway that knows no prefixes would say %v", err)
	}
}

func TestAPrefixKeepsAClientFromOthersLeases(t *testing.T) {
	nodes, ctx := newNodes(t, 2, settings()), t.Context()
	all := nodes[0].client(t, nodes[0].credentials(t, false))
	kube := nodes[0].client(t, nodes[0].credentials(t, false, "/registry/"))
	own := nodes[0].client(t, nodes[0].credentials(t, false, "/service/", "flag"))
	lease := must(own.Grant(ctx, 600)).ID
	must(own.Put(ctx, "/service/leader", "", clientv3.WithLease(lease)))
	leases := pb.NewLeaseClient(own.ActiveConnection())
	renewals := must(leases.LeaseKeepAlive(ctx))

	for _, other := range []*clientv3.Client{all, kube} {
		theirs := must(other.Grant(ctx, 600)).ID
		must(other.Put(ctx, "/registry/event", "", clientv3.WithLease(theirs)))
		put := clientv3.OpPut("/service/a", "", clientv3.WithLease(theirs))
		for what, err := range map[string]error{
			"revoke":               second(own.Revoke(ctx, theirs)),
			"use":                  second(own.Do(ctx, put)),
			"use in a transaction": second(own.Txn(ctx).Then(put).Commit()),
		} {
			if !errors.Is(err, rpctypes.ErrLeaseNotFound) {
				t.Errorf("it may %s another's lease: %v", what, err)
			}
		}
		if _, err := leases.LeaseGrant(ctx, &pb.LeaseGrantRequest{ID: int64(theirs) + 1, TTL: 9}); status.Code(err) != codes.PermissionDenied {
			t.Errorf("it may take another's next ID: %v", err)
		}
		if keys := must(own.TimeToLive(ctx, theirs, clientv3.WithAttachedKeys())).Keys; len(keys) > 0 {
			t.Errorf("it sees %q", keys)
		}
		for _, id := range []clientv3.LeaseID{theirs, lease} {
			if err := renewals.Send(&pb.LeaseKeepAliveRequest{ID: int64(id)}); err != nil {
				t.Fatal(err)
			}
			if got := must(renewals.Recv()); got.ID != int64(id) || (got.TTL > 0) != (id == lease) {
				t.Errorf("renewing %d gives %v; its own is %d", id, got, lease)
			}
		}
	}
	if got := must(own.Leases(ctx)).Leases; len(got) != 1 || got[0].ID != lease {
		t.Errorf("it lists %v", got)
	}
	if got := must(all.Leases(ctx)).Leases; len(got) != 3 {
		t.Errorf("a client without a prefix lists %v", got)
	}

	successor := nodes[1].client(t, nodes[1].credentials(t, false, "flag", "/service/"))
	if keys := must(successor.TimeToLive(ctx, lease, clientv3.WithAttachedKeys())).Keys; len(keys) != 1 {
		t.Errorf("with new credentials on another node, its lease has %q", keys)
	}
	must(successor.Revoke(ctx, lease))
}
