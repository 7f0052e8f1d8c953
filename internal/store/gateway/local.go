package gateway

import (
	"context"
	"io"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

// localConn makes gRPC calls on a handler in this process. Unlike a connection, it
// lets the handler see the caller's context, and so the peer in it.
type localConn struct{ handle grpc.StreamHandler }

// Invoke implements grpc.ClientConnInterface.
func (c localConn) Invoke(ctx context.Context, method string, request, reply any, _ ...grpc.CallOption) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	call := c.start(ctx, method)
	_ = call.SendMsg(request) // neither fails
	_ = call.CloseSend()
	return call.RecvMsg(reply)
}

// NewStream implements grpc.ClientConnInterface.
func (c localConn) NewStream(ctx context.Context, _ *grpc.StreamDesc, method string, _ ...grpc.CallOption) (grpc.ClientStream, error) {
	return c.start(ctx, method), nil
}

func (c localConn) start(ctx context.Context, method string) *callerEnd {
	headers, _ := metadata.FromOutgoingContext(ctx)
	ctx = metadata.NewIncomingContext(metadata.NewOutgoingContext(ctx, nil), headers)
	ctx = grpc.NewContextWithServerTransportStream(ctx, localMethod{name: method})
	ctx, cancel := context.WithCancel(ctx)
	requests, responses := make(chan proto.Message), make(chan proto.Message)
	caller := &callerEnd{end: end{ctx: ctx, in: responses, out: requests}}
	go func() {
		defer cancel()
		caller.outcome = c.handle(nil, handlerEnd{end{ctx: ctx, in: requests, out: responses}})
		close(responses)
	}()
	return caller
}

// end is one side of a local call. Its context ends with the call.
type end struct {
	ctx context.Context
	in  <-chan proto.Message
	out chan<- proto.Message
}

func (e end) Context() context.Context { return e.ctx }

// SendMsg drops a message once the call has ended. RecvMsg has the reason.
func (e end) SendMsg(message any) error {
	select {
	case e.out <- message.(proto.Message):
	case <-e.ctx.Done():
	}
	return nil
}

type callerEnd struct {
	end
	outcome error // set before in is closed
}

func (c *callerEnd) RecvMsg(message any) error {
	response, open := <-c.in
	switch {
	case open:
		proto.Merge(message.(proto.Message), response)
		return nil
	case c.outcome != nil:
		return c.outcome
	}
	return io.EOF
}

func (c *callerEnd) CloseSend() error {
	close(c.out)
	return nil
}

func (*callerEnd) Header() (metadata.MD, error) { return metadata.MD{}, nil }
func (*callerEnd) Trailer() metadata.MD         { return nil }

type handlerEnd struct{ end }

func (h handlerEnd) RecvMsg(message any) error {
	select {
	case request, open := <-h.in:
		if !open {
			return io.EOF
		}
		proto.Merge(message.(proto.Message), request)
		return nil
	case <-h.ctx.Done():
		return status.FromContextError(h.ctx.Err()).Err()
	}
}

// Headers and trailers of answers are not carried.
func (handlerEnd) SetHeader(metadata.MD) error  { return nil }
func (handlerEnd) SendHeader(metadata.MD) error { return nil }
func (handlerEnd) SetTrailer(metadata.MD)       {}

// localMethod tells a handler which method was called, and can do nothing else.
type localMethod struct {
	grpc.ServerTransportStream
	name string
}

func (m localMethod) Method() string { return m.name }
