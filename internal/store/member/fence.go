package member

import (
	"context"
	"sync/atomic"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// Fence stands between a member and its clients. Unlike an alarm of etcd's it is
// not stored, so it cannot outlast its reason. The zero value is open.
type Fence struct {
	// Held keeps the member from confirming any write, even one under way.
	Held atomic.Bool
	// Barred keeps it from giving any answer.
	Barred atomic.Bool
}

var (
	errHeld   = status.Error(codes.Unavailable, "drover: the store takes no writes while it starts its next generation")
	errBarred = status.Error(codes.Unavailable, "drover: this member's data differs from the store's")
)

func (f *Fence) refusal(write bool) error {
	switch {
	case f.Barred.Load():
		return errBarred
	case write && f.Held.Load():
		return errHeld
	}
	return nil
}

func (f *Fence) unary(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	write := isWrite(request)
	if err := f.refusal(write); err != nil {
		return nil, err
	}
	response, err := handler(ctx, request)
	if f.refusal(write) != nil {
		return nil, rpctypes.ErrGRPCTimeout // clients know that a write may then have been made
	}
	return response, err
}

func (f *Fence) stream(service any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	if err := f.refusal(false); err != nil {
		return err
	}
	return handler(service, fencedStream{stream, f})
}

type fencedStream struct {
	grpc.ServerStream
	fence *Fence
}

func (s fencedStream) SendMsg(message any) error {
	if err := s.fence.refusal(false); err != nil {
		return err
	}
	return s.ServerStream.SendMsg(message)
}
