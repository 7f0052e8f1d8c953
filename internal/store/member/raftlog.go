package member

import (
	"context"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/client/pkg/v3/fileutil"
	"go.etcd.io/etcd/server/v3/etcdserver"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
)

const (
	// entrySize is the most that the log's entries take on average.
	entrySize = 64 << 10
	// The log keeps keptSegments files, and those with entries that are still needed.
	keptSegments = 2
	purgeEvery   = 2 * time.Second
)

// padLog bounds raft's log by bytes. etcd keeps a fixed number of entries, in memory
// and on the disk, whatever their size and the quota. So a large write comes with
// as many empty entries as it has entrySizes, which push older ones out on every member.
func padLog(server *etcdserver.EtcdServer) grpc.UnaryServerInterceptor {
	return func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
		message, ok := request.(proto.Message)
		if !ok || !isWrite(request) {
			return handler(ctx, request)
		}
		for range min(proto.Size(message), MaxRequest) / entrySize {
			// etcd puts even this question into the log. It fails only where the write may too.
			go func() { _, _ = server.Alarm(context.Background(), &pb.AlarmRequest{Action: pb.AlarmRequest_GET}) }()
		}
		return handler(ctx, request)
	}
}

// purgeLog deletes the log's files that are no longer needed, until the server stops.
// etcd would do so only every 30 s, in which clients can write gigabytes.
func purgeLog(server *etcdserver.EtcdServer) {
	done, failed := fileutil.PurgeFileWithDoneNotify(zap.NewNop(), server.Cfg.WALDir(), "wal", keptSegments, purgeEvery, server.StoppingNotify())
	<-done
	if len(failed) > 0 {
		server.Logger().Fatal("failed to purge wal file", zap.Error(<-failed)) // as etcd does
	}
}
