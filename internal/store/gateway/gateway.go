// Package gateway lets outside clients, such as kube-apiserver and etcdctl, use
// the store through any node. They see a key space of their own and nothing of
// drover's.
package gateway

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"go.etcd.io/etcd/api/v3/version"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"drover/internal/inbox"
	"drover/internal/store/transport"
)

// Gateway forwards outside clients' calls to a voter.
type Gateway struct {
	Upstream  grpc.ClientConnInterface
	Authority *Authority
	// Endpoint returns the gateway's URL on the node behind a member's peer URL.
	Endpoint func(peerURL string) string
	Quorum   func() bool
}

// Serve serves clients until the listener closes.
func (g *Gateway) Serve(ctx context.Context, listener net.Listener) {
	calls, pages := inbox.New(), inbox.New()
	server := grpc.NewServer(grpc.UnknownServiceHandler(g.forward), grpc.Creds(newHandshaken()),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Second, PermitWithoutStream: true}))
	defer server.Stop()
	web := &http.Server{Handler: g.pages(), ReadHeaderTimeout: 10 * time.Second, IdleTimeout: time.Minute,
		ErrorLog: slog.NewLogLogger(slog.DiscardHandler, slog.LevelError)}
	defer web.Close()
	go func() { _ = server.Serve(calls) }()
	go func() { _ = web.Serve(pages) }()
	transport.Split(ctx, listener, g.Authority.secure,
		func(conn net.Conn) { pages.Put(g.Authority.track(conn)) },
		func(conn net.Conn) { calls.Put(g.Authority.track(conn)) })
}

// pages are what clients, installers and probes ask of an etcd over plain HTTPS.
func (g *Gateway) pages() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("/v3/", g.jsonAPI())
	mux.HandleFunc("GET /version", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"etcdserver":%q,"etcdcluster":%q}`, version.Version, version.Cluster(version.Version)+".0")
	})
	mux.HandleFunc("GET /health", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		quorum := g.Quorum()
		if !quorum {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		fmt.Fprintf(w, `{"health":"%t"}`, quorum)
	})
	return mux
}

// forward carries one call of any shape: a unary one is a stream of one message.
func (g *Gateway) forward(_ any, client grpc.ServerStream) error {
	method, _ := grpc.MethodFromServerStream(client)
	types, ok := allowed[method]
	if !ok {
		return refusal(method)
	}
	own, err := scopeOf(client.Context())
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(client.Context())
	defer cancel(nil)
	for _, value := range metadata.ValueFromIncomingContext(ctx, rpctypes.MetadataRequireLeaderKey) {
		ctx = metadata.AppendToOutgoingContext(ctx, rpctypes.MetadataRequireLeaderKey, value)
	}
	if method == pb.KV_Compact_FullMethodName && own.confined() {
		return g.skipCompaction(ctx, client)
	}
	voter, err := g.Upstream.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, method)
	if err != nil {
		return outcome(ctx, err)
	}
	go func() {
		if err := sendRequests(own, client, voter, types.request); err != nil {
			cancel(err)
		}
	}()
	for {
		message := types.response.ProtoReflect().New().Interface()
		if err := voter.RecvMsg(message); err != nil {
			return outcome(ctx, err)
		}
		g.reveal(own, message)
		if err := client.SendMsg(message); err != nil {
			return err
		}
	}
}

func sendRequests(own *scope, client grpc.ServerStream, voter grpc.ClientStream, kind proto.Message) error {
	for {
		message := kind.ProtoReflect().New().Interface()
		if err := client.RecvMsg(message); errors.Is(err, io.EOF) {
			return voter.CloseSend()
		} else if err != nil {
			return err
		}
		if err := own.confine(message); err != nil {
			return err
		}
		if err := voter.SendMsg(message); errors.Is(err, io.EOF) {
			return nil // RecvMsg has the reason
		} else if err != nil {
			return err
		}
	}
}

// outcome is what the client is told when the voter's side of a call has ended.
func outcome(ctx context.Context, err error) error {
	switch {
	case errors.Is(err, io.EOF):
		return nil
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case status.Code(err) == codes.Canceled, errors.Is(err, rpctypes.ErrGRPCNotSupportedForLearner):
		// Clients resume a watch after this code, and give it up after the others.
		return status.Error(codes.Unavailable, "drover: the gateway turned to another voter")
	}
	return err
}

func refusal(what string) error {
	return status.Errorf(codes.PermissionDenied, "drover: outside clients may not use %s", what)
}

// allowed has the methods that outside clients may call, with the types of their messages.
var allowed = map[string]struct{ request, response proto.Message }{
	pb.KV_Range_FullMethodName:              {&pb.RangeRequest{}, &pb.RangeResponse{}},
	pb.KV_RangeStream_FullMethodName:        {&pb.RangeRequest{}, &pb.RangeStreamResponse{}},
	pb.KV_Put_FullMethodName:                {&pb.PutRequest{}, &pb.PutResponse{}},
	pb.KV_DeleteRange_FullMethodName:        {&pb.DeleteRangeRequest{}, &pb.DeleteRangeResponse{}},
	pb.KV_Txn_FullMethodName:                {&pb.TxnRequest{}, &pb.TxnResponse{}},
	pb.KV_Compact_FullMethodName:            {&pb.CompactionRequest{}, &pb.CompactionResponse{}},
	pb.Watch_Watch_FullMethodName:           {&pb.WatchRequest{}, &pb.WatchResponse{}},
	pb.Lease_LeaseGrant_FullMethodName:      {&pb.LeaseGrantRequest{}, &pb.LeaseGrantResponse{}},
	pb.Lease_LeaseRevoke_FullMethodName:     {&pb.LeaseRevokeRequest{}, &pb.LeaseRevokeResponse{}},
	pb.Lease_LeaseKeepAlive_FullMethodName:  {&pb.LeaseKeepAliveRequest{}, &pb.LeaseKeepAliveResponse{}},
	pb.Lease_LeaseTimeToLive_FullMethodName: {&pb.LeaseTimeToLiveRequest{}, &pb.LeaseTimeToLiveResponse{}},
	pb.Lease_LeaseLeases_FullMethodName:     {&pb.LeaseLeasesRequest{}, &pb.LeaseLeasesResponse{}},
	pb.Cluster_MemberList_FullMethodName:    {&pb.MemberListRequest{}, &pb.MemberListResponse{}},
	pb.Maintenance_Status_FullMethodName:    {&pb.StatusRequest{}, &pb.StatusResponse{}},
	pb.Maintenance_Alarm_FullMethodName:     {&pb.AlarmRequest{}, &pb.AlarmResponse{}},
}
