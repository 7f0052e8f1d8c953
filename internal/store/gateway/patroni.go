package gateway

import (
	"context"
	"slices"
	"strings"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

// Patroni tries again on this code, and then takes the store for unreachable. Most others it overlooks.
var errLockLost = status.Error(codes.FailedPrecondition, "drover: this Patroni has lost the leader's lock, and may only win it back")

// patroniKV keeps a former primary from writing over its successor's lock.
//
// Debian 12's Patroni 3.0.2 judges by its cache whether it has the lock. If so, and its lease has
// ended, it puts the lock again with no condition (_update_leader in dcs/etcd3.py). After a partition
// or a freeze that cache is stale: the successor steps down, and the rows that it confirmed are lost.
type patroniKV struct{ pb.KVClient }

// Put implements pb.KVClient. A lock may be put by its holder, and by a cluster's first primary.
// Any other Patroni wins it in a transaction, once it has checked that it may lead.
func (kv patroniKV) Put(ctx context.Context, put *pb.PutRequest, options ...grpc.CallOption) (*pb.PutResponse, error) {
	cluster, isLock := strings.CutSuffix(string(put.Key), "/leader")
	if !isLock || put.Lease == 0 || !fromPatroni(ctx) {
		return kv.KVClient.Put(ctx, put, options...)
	}
	held := &pb.Compare{Key: put.Key, Target: pb.Compare_VALUE, TargetUnion: &pb.Compare_Value{Value: put.Value}}
	neverLed := []*pb.Compare{absent(cluster + "/leader"), absent(cluster + "/status")}
	write := []*pb.RequestOp{{Request: &pb.RequestOp_RequestPut{RequestPut: put}}}
	for _, conditions := range [][]*pb.Compare{{held}, neverLed} {
		result, err := kv.Txn(ctx, &pb.TxnRequest{Compare: conditions, Success: write}, options...)
		if err != nil {
			return nil, err
		}
		if result.Succeeded {
			return &pb.PutResponse{Header: result.Header, PrevKv: result.Responses[0].GetResponsePut().PrevKv}, nil
		}
	}
	return nil, errLockLost
}

func absent(key string) *pb.Compare {
	return &pb.Compare{Key: []byte(key), Target: pb.Compare_CREATE, TargetUnion: &pb.Compare_CreateRevision{}}
}

func fromPatroni(ctx context.Context) bool {
	headers, _ := metadata.FromOutgoingContext(ctx)
	return slices.ContainsFunc(headers.Get(runtime.MetadataPrefix+"user-agent"), func(agent string) bool {
		return strings.HasPrefix(agent, "Patroni/")
	})
}
