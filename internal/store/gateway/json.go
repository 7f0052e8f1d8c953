package gateway

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/etcdserverpb/gw"
	statuspb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
)

// maxJSONRequest holds the largest request that etcd takes, in base64.
const maxJSONRequest = 4 << 20

// jsonAPI serves etcd's JSON API. Each request becomes a gRPC call of its client,
// so it meets the same rules.
func (g *Gateway) jsonAPI() http.Handler {
	codec := jsonCodec{&runtime.JSONPb{
		MarshalOptions:   protojson.MarshalOptions{UseProtoNames: true},
		UnmarshalOptions: protojson.UnmarshalOptions{DiscardUnknown: true},
	}}
	mux := runtime.NewServeMux(runtime.WithMarshalerOption(runtime.MIMEWildcard, codec))
	ctx, conn := context.Background(), localConn{g.forward}
	// These only add routes, and cannot fail.
	_ = gw.RegisterKVHandlerClient(ctx, mux, patroniKV{pb.NewKVClient(conn)})
	_ = gw.RegisterWatchHandlerClient(ctx, mux, pb.NewWatchClient(conn))
	_ = gw.RegisterLeaseHandlerClient(ctx, mux, pb.NewLeaseClient(conn))
	_ = gw.RegisterClusterHandlerClient(ctx, mux, pb.NewClusterClient(conn))
	_ = gw.RegisterMaintenanceHandlerClient(ctx, mux, pb.NewMaintenanceClient(conn))
	_ = gw.RegisterAuthHandlerClient(ctx, mux, pb.NewAuthClient(conn))

	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// The body is read first: net/http notices a watcher's leaving only after its end.
		body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxJSONRequest))
		if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
			err = status.Errorf(codes.InvalidArgument, "drover: a JSON request may have at most %d MiB", maxJSONRequest>>20)
		}
		if err != nil {
			runtime.HTTPError(r.Context(), mux, codec, w, r, err)
			return
		}
		client := &peer.Peer{AuthInfo: credentials.TLSInfo{State: *r.TLS}}
		call := r.WithContext(peer.NewContext(r.Context(), client))
		call.Body = io.NopCloser(bytes.NewReader(body))
		mux.ServeHTTP(w, call)
	})
}

// jsonCodec writes errors with the fields that etcd had up to 3.5, beside today's.
// Without those, Debian's Patroni takes a passing election for the loss of its lease.
type jsonCodec struct{ runtime.Marshaler }

// callError is the whole answer to a call that has failed.
type callError struct {
	Error   string `json:"error"`
	Code    int32  `json:"code"`
	Message string `json:"message"`
}

// streamError is the last message of a stream that has failed.
type streamError struct {
	Error struct {
		Code     int32  `json:"code"`
		GRPCCode int32  `json:"grpc_code"`
		HTTPCode int    `json:"http_code"`
		Message  string `json:"message"`
	} `json:"error"`
}

// Marshal implements runtime.Marshaler.
func (c jsonCodec) Marshal(value any) ([]byte, error) {
	switch v := value.(type) {
	case *statuspb.Status:
		return json.Marshal(callError{Error: v.Message, Code: v.Code, Message: v.Message})
	case map[string]proto.Message:
		if failure, ok := v["error"].(*statuspb.Status); ok {
			var last streamError
			last.Error.Code, last.Error.GRPCCode = failure.Code, failure.Code
			last.Error.HTTPCode = runtime.HTTPStatusFromCode(codes.Code(failure.Code))
			last.Error.Message = failure.Message
			return json.Marshal(last)
		}
	}
	return c.Marshaler.Marshal(value)
}
