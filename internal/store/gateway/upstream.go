package gateway

import (
	"context"
	"math"
	"net"
	"slices"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

const (
	// lingerFor lets the calls on a former route finish before its streams are cut.
	lingerFor = 2 * time.Second
	// leaderlessFor is three election timeouts, after which etcd too ends the
	// streams that require a leader.
	leaderlessFor = 3750 * time.Millisecond
)

// errNoVoter is what a client may wait out. "No leader" would end its watch for good.
var errNoVoter = status.Error(codes.Unavailable, "drover: no voter of the store can be reached")

// Upstream is a connection to whichever voter is the right one at the moment.
type Upstream struct {
	mu    sync.Mutex
	route string
	conn  *grpc.ClientConn

	leaderless *time.Timer     // nil while there is a leader
	led        context.Context // ends when there has been none for leaderlessFor
	endLed     context.CancelFunc
}

// SetLeader says whether a voter with a leader can be reached. A voter that this
// node is cut off from cannot say "no leader", so Upstream says it in its place.
func (u *Upstream) SetLeader(reachable bool) {
	u.mu.Lock()
	defer u.mu.Unlock()
	switch {
	case !reachable && u.leaderless == nil && u.led != nil:
		u.leaderless = time.AfterFunc(leaderlessFor, u.endLed)
	case reachable && (u.led == nil || (u.leaderless != nil && !u.leaderless.Stop())):
		u.led, u.endLed = context.WithCancel(context.Background())
	}
	if reachable {
		u.leaderless = nil
	}
}

// Use sends new calls through dial, unless this route is in use already. An
// empty route fails them.
func (u *Upstream) Use(route string, dial func(context.Context) (net.Conn, error)) error {
	u.mu.Lock()
	defer u.mu.Unlock()
	if route == u.route {
		return nil
	}
	if old := u.conn; old != nil {
		time.AfterFunc(lingerFor, func() { old.Close() })
	}
	u.route, u.conn = "", nil
	if route == "" {
		return nil
	}
	conn, err := grpc.NewClient("passthrough:///store",
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return dial(ctx) }),
		grpc.WithTransportCredentials(insecure.NewCredentials()), // dial has secured it
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32)),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 100 * time.Millisecond, Multiplier: 1.5, MaxDelay: time.Second},
			MinConnectTimeout: 5 * time.Second,
		}))
	if err == nil {
		u.route, u.conn = route, conn
	}
	return err
}

// current returns the connection for a call and, if that requires a leader, a
// context that ends when there has long been none.
func (u *Upstream) current(ctx context.Context) (conn *grpc.ClientConn, led context.Context, err error) {
	outgoing, _ := metadata.FromOutgoingContext(ctx)
	needsLeader := slices.Contains(outgoing.Get(rpctypes.MetadataRequireLeaderKey), rpctypes.MetadataHasLeader)
	u.mu.Lock()
	defer u.mu.Unlock()
	switch {
	case needsLeader && (u.conn == nil || u.led == nil || u.leaderless != nil):
		return nil, nil, rpctypes.ErrGRPCNoLeader
	case needsLeader:
		return u.conn, u.led, nil
	case u.conn == nil:
		return nil, nil, errNoVoter
	}
	return u.conn, nil, nil
}

// Invoke implements grpc.ClientConnInterface.
func (u *Upstream) Invoke(ctx context.Context, method string, request, reply any, opts ...grpc.CallOption) error {
	conn, _, err := u.current(ctx)
	if err != nil {
		return err
	}
	return conn.Invoke(ctx, method, request, reply, opts...)
}

// NewStream implements grpc.ClientConnInterface. The caller must end ctx when it is done.
func (u *Upstream) NewStream(ctx context.Context, desc *grpc.StreamDesc, method string, opts ...grpc.CallOption) (grpc.ClientStream, error) {
	conn, led, err := u.current(ctx)
	if err != nil {
		return nil, err
	}
	// The gateway carries single calls as streams too. A write must not be told "no
	// leader" once it is under way, as that says that it was not made.
	if led == nil || (method != pb.Watch_Watch_FullMethodName && method != pb.Lease_LeaseKeepAlive_FullMethodName) {
		return conn.NewStream(ctx, desc, method, opts...)
	}
	ctx, cancel := context.WithCancel(ctx)
	forget := context.AfterFunc(led, cancel)
	context.AfterFunc(ctx, func() { forget() })
	stream := ledStream{led: led}
	stream.ClientStream, err = conn.NewStream(ctx, desc, method, opts...)
	return stream, stream.explain(err)
}

// ledStream is a stream that requires a leader.
type ledStream struct {
	grpc.ClientStream
	led context.Context
}

func (s ledStream) RecvMsg(message any) error { return s.explain(s.ClientStream.RecvMsg(message)) }

func (s ledStream) explain(err error) error {
	if err != nil && s.led.Err() != nil {
		return rpctypes.ErrGRPCNoLeader
	}
	return err
}
