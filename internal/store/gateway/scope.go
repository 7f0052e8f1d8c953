package gateway

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"drover/internal/config"
	"drover/internal/escape"
)

// A confined client's lease says in its ID whose it is, so that every gateway knows without
// a record: the low leaseSerialBits are random, and those above are a hash of the prefixes.
// Leases are stored, so this must never change.
const leaseSerialBits = 36

// scope is what the client of one call may touch among the outside's keys and leases.
// Keys keep their names, so a client finds its data whether it is confined or not.
type scope struct {
	prefixes config.KeyPrefixes // none: the client is not confined

	mu      sync.Mutex
	foreign []int64 // the leases whose keep-alives were diverted and are not yet answered, in order
}

func (s *scope) confined() bool { return len(s.prefixes) > 0 }

// checkRange refuses a range that is not wholly the client's. A part of it would pass for all.
func (s *scope) checkRange(key, end []byte) error {
	switch {
	case s.prefixes.CoverRange(key, end):
		return nil
	case string(key) == "health": // `etcdctl endpoint health` takes exactly this error for an answer
		return rpctypes.ErrGRPCPermissionDenied
	}
	what := "the key "
	if len(end) > 0 {
		what = "the range from "
	}
	return status.Error(codes.PermissionDenied, s.outside(what+escape.Quote(string(key))))
}

func (s *scope) outside(what string) string {
	return "drover: permission denied: " + what + " reaches beyond these credentials, which are for keys that begin with " + s.prefixes.String()
}

// divertWatch gives a watch on others' keys an empty range. etcd then refuses that one watch
// in its turn, and the stream's other watches go on.
func (s *scope) divertWatch(create *pb.WatchCreateRequest) {
	if !s.prefixes.CoverRange(create.Key, create.RangeEnd) {
		create.Key = []byte(s.prefixes[0])
		create.RangeEnd = create.Key
	}
}

func (s *scope) explainWatch(response *pb.WatchResponse) {
	if s.confined() && response.CancelReason == mvcc.ErrEmptyWatcherRange.Error() {
		response.CancelReason = s.outside("the watch's range is empty, or")
	}
}

// leaseOwner is the upper part of the IDs of a confined client's leases. It is never 0.
func (s *scope) leaseOwner() int64 {
	prefixes := slices.Compact(slices.Sorted(slices.Values(s.prefixes)))
	sum := sha256.Sum256([]byte(strings.Join(prefixes, "\x00")))
	return max(1, int64(binary.BigEndian.Uint64(sum[:])>>(leaseSerialBits+1)))
}

// ownsLease reports whether the client may use a lease. etcd numbers leases from 1 up; those
// below 0 are kept for drover.
func (s *scope) ownsLease(id int64) bool {
	return id >= 0 && (!s.confined() || id>>leaseSerialBits == s.leaseOwner())
}

// checkLease lets another's lease look like one that has ended, after which clients take a new one.
func (s *scope) checkLease(id int64) error {
	if id != 0 && !s.ownsLease(id) {
		return rpctypes.ErrGRPCLeaseNotFound
	}
	return nil
}

func (s *scope) nameLease(grant *pb.LeaseGrantRequest) error {
	switch {
	case grant.ID < 0:
		return refusal("negative lease IDs")
	case grant.ID == 0 && s.confined():
		grant.ID = s.leaseOwner()<<leaseSerialBits | rand.Int64N(1<<leaseSerialBits)
	case !s.ownsLease(grant.ID):
		return status.Error(codes.PermissionDenied, "drover: a client whose credentials have a prefix may not choose a lease's ID")
	}
	return nil
}

// divertKeepAlive renews the lease 0, which never exists, in place of another's. etcd then
// answers in its turn that the lease has ended, and the stream's other leases live on.
func (s *scope) divertKeepAlive(request *pb.LeaseKeepAliveRequest) {
	if request.ID != 0 && s.ownsLease(request.ID) {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.foreign = append(s.foreign, request.ID)
	request.ID = 0
}

func (s *scope) explainKeepAlive(response *pb.LeaseKeepAliveResponse) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if response.ID == 0 && len(s.foreign) > 0 {
		response.ID = s.foreign[0]
		s.foreign = s.foreign[1:]
	}
}

// skipCompaction answers a confined client's compaction, and drops nothing: all clients have
// one history, and the store compacts that by itself. kube-apiserver would log a refusal for ever.
func (g *Gateway) skipCompaction(ctx context.Context, client grpc.ServerStream) error {
	var request pb.CompactionRequest
	if err := client.RecvMsg(&request); err != nil {
		return err
	}
	// A read fails as a compaction would, at a revision that is to come or is gone.
	read, err := pb.NewKVClient(g.Upstream).Range(ctx, &pb.RangeRequest{Key: []byte(prefix), Revision: request.Revision})
	if err != nil {
		return outcome(ctx, err)
	}
	return client.SendMsg(&pb.CompactionResponse{Header: read.Header})
}
