package member

import (
	"context"
	"errors"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"go.etcd.io/etcd/server/v3/etcdserver"
	"google.golang.org/grpc"

	"drover/internal/wakeup"
)

// lostAfter covers a write that began just as the leader changed, and so went to
// the new one.
const lostAfter = 200 * time.Millisecond

// failLostWrites ends the wait for a write that went to a leader which has since
// been replaced. Raft never sends a proposal again, so etcd would give the same
// error, but only after its whole request timeout of over 7 s.
//
// As with that timeout, the write may yet take effect: only the client can try again.
func failLostWrites(server *etcdserver.EtcdServer) grpc.UnaryServerInterceptor {
	return func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
		replaced := server.LeaderChangedNotify()
		if !isWrite(request) || server.Lead() == 0 { // with no leader, raft holds it for the next
			return handler(ctx, request)
		}
		ctx, cancel := context.WithCancelCause(ctx)
		defer cancel(nil)
		go func() {
			if !wakeup.Next(ctx, replaced) {
				return
			}
			// After a linearizable read, all that the old leader passed on has been applied here.
			for caughtUp := false; !caughtUp && ctx.Err() == nil; time.Sleep(lostAfter) {
				caughtUp = server.LinearizableReadNotify(ctx) == nil
			}
			cancel(rpctypes.ErrGRPCTimeoutDueToLeaderFail)
		}()
		response, err := handler(ctx, request)
		if cause := context.Cause(ctx); err != nil && errors.Is(cause, rpctypes.ErrGRPCTimeoutDueToLeaderFail) {
			return nil, cause
		}
		return response, err
	}
}

func isWrite(request any) bool {
	switch request.(type) {
	case *pb.PutRequest, *pb.DeleteRangeRequest, *pb.TxnRequest, *pb.LeaseGrantRequest, *pb.LeaseRevokeRequest:
		return true
	}
	return false
}
