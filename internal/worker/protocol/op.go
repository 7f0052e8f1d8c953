package protocol

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"net"

	"golang.org/x/sys/unix"

	"drover/internal/child"
	"drover/internal/config"
)

// Op is a request, with the types that go each way.
type Op[Request, Value any] struct{ Name Name }

// Nothing is an empty request or answer.
type Nothing struct{}

// Refusal is an error of the other process, and not of the way there.
type Refusal string

func (r Refusal) Error() string { return string(r) }

type answer[T any] struct {
	Error Refusal `json:"error,omitempty"`
	Value T       `json:"value"`
}

// A carrier is a value that comes with descriptors. The side that answers gives them up.
type carrier interface{ Descriptors() *[]int }

const (
	mostDescriptors = 64
	// maxWorkRequest bounds a request to Work, in bytes. A command may be as long as a config.
	maxWorkRequest = 8 * config.MaxConfigSize
)

// Ask sends a request, and waits for its answer until ctx ends.
func (o Op[Request, Value]) Ask(ctx context.Context, line Line, request Request) (Value, error) {
	var a answer[Value]
	stream, err := line.Open(ctx, o.Name)
	if err != nil {
		return a.Value, err
	}
	defer stream.Close()
	defer context.AfterFunc(ctx, func() { stream.Close() })()
	if err = json.NewEncoder(stream).Encode(request); err == nil {
		err = a.read(stream)
	}
	if a.Error != "" {
		err = a.Error
	} else if err != nil && ctx.Err() != nil {
		err = ctx.Err()
	}
	return a.Value, err
}

func (a *answer[T]) read(stream *net.UnixConn) error {
	value, carries := any(&a.Value).(carrier)
	if !carries {
		return json.NewDecoder(stream).Decode(a)
	}
	raw, err := stream.SyscallConn()
	if err != nil {
		return err
	}
	first := make([]byte, 1)
	_, fds, err := receive(raw, first, mostDescriptors)
	if err == nil {
		err = json.NewDecoder(io.MultiReader(bytes.NewReader(first), stream)).Decode(a)
	}
	if err != nil {
		closeAll(fds)
		return err
	}
	*value.Descriptors() = fds
	return nil
}

// write fails only if the asker has given up waiting.
func (a *answer[T]) write(stream *net.UnixConn, err error) {
	if err != nil {
		a.Error = Refusal(err.Error())
	}
	if value, carries := any(&a.Value).(carrier); carries && len(*value.Descriptors()) > 0 {
		defer closeAll(*value.Descriptors())
		_, _, _ = stream.WriteMsgUnix([]byte(" "), unix.UnixRights(*value.Descriptors()...), nil)
	}
	_ = json.NewEncoder(stream).Encode(a)
}

// Respond answers the request on a stream, and closes that.
func (o Op[Request, Value]) Respond(fd int, do func(Request) (Value, error)) {
	respond(fd, math.MaxInt64, func(request Request, _ io.Reader) (Value, error) { return do(request) })
}

func respond[Request, Value any](fd int, limit int64, do func(request Request, rest io.Reader) (Value, error)) {
	stream, err := child.Conn(fd)
	if err != nil {
		return // the asker sees its stream end
	}
	defer stream.Close()
	var (
		request Request
		a       answer[Value]
	)
	if err = json.NewDecoder(io.LimitReader(stream, limit)).Decode(&request); err == nil {
		a.Value, err = do(request, stream)
	}
	a.write(stream, err)
}

// Work is Handle for a request that may take long. Its context ends with ctx, or when
// the asker gives up or dies.
func (o Op[Request, Value]) Work(ctx context.Context, handlers Handlers, do func(context.Context, Request) (Value, error)) {
	handlers[o.Name] = func(_ Header, fd int) {
		go respond(fd, maxWorkRequest, func(request Request, rest io.Reader) (Value, error) {
			ctx, cancel := context.WithCancel(ctx)
			go func() {
				defer cancel()
				_, _ = io.Copy(io.Discard, rest) // until either end closes the stream
			}()
			return do(ctx, request)
		})
	}
}

// Handle answers the operation, each request in a goroutine of its own.
func (o Op[Request, Value]) Handle(handlers Handlers, do func(Request) (Value, error)) {
	handlers[o.Name] = func(_ Header, fd int) { go o.Respond(fd, do) }
}

// Obey is Handle for a request that has no answer, and cannot fail.
func (o Op[Request, Value]) Obey(handlers Handlers, obey func(Request)) {
	o.Handle(handlers, func(request Request) (none Value, err error) {
		obey(request)
		return none, nil
	})
}

// Tell is Handle for a request that only asks.
func (o Op[Request, Value]) Tell(handlers Handlers, tell func() Value) {
	o.Handle(handlers, func(Request) (Value, error) { return tell(), nil })
}

// refuse answers an operation of a later release. Its value is null, which decodes as any type.
func refuse(op Name, fd int) {
	Op[json.RawMessage, *Nothing]{op}.Respond(fd, func(json.RawMessage) (*Nothing, error) {
		return nil, fmt.Errorf("the operation %q is not known", op)
	})
}
