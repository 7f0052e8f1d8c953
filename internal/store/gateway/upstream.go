package gateway

import (
	"context"
	"math"
	"net"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"
)

// lingerFor lets the calls on a former route finish before its streams are cut.
const lingerFor = 2 * time.Second

// Upstream is a connection to whichever voter is the right one at the moment.
type Upstream struct {
	mu    sync.Mutex
	route string
	conn  *grpc.ClientConn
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

func (u *Upstream) current() *grpc.ClientConn {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.conn
}

// Invoke implements grpc.ClientConnInterface.
func (u *Upstream) Invoke(ctx context.Context, method string, request, reply any, opts ...grpc.CallOption) error {
	conn := u.current()
	if conn == nil {
		return rpctypes.ErrGRPCNoLeader
	}
	return conn.Invoke(ctx, method, request, reply, opts...)
}

// NewStream implements grpc.ClientConnInterface.
func (u *Upstream) NewStream(ctx context.Context, desc *grpc.StreamDesc, method string, opts ...grpc.CallOption) (grpc.ClientStream, error) {
	conn := u.current()
	if conn == nil {
		return nil, rpctypes.ErrGRPCNoLeader
	}
	return conn.NewStream(ctx, desc, method, opts...)
}
