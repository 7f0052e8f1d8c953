package protocol

import (
	"context"
	"encoding/json"
	"fmt"

	"drover/internal/child"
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
		err = json.NewDecoder(stream).Decode(&a)
	}
	if a.Error != "" {
		err = a.Error
	}
	return a.Value, err
}

// Respond answers the request on a stream, and closes that.
func (o Op[Request, Value]) Respond(fd int, do func(Request) (Value, error)) {
	stream, err := child.Conn(fd)
	if err != nil {
		return // the asker sees its stream end
	}
	defer stream.Close()
	var (
		request Request
		a       answer[Value]
	)
	if err = json.NewDecoder(stream).Decode(&request); err == nil {
		a.Value, err = do(request)
	}
	if err != nil {
		a.Error = Refusal(err.Error())
	}
	_ = json.NewEncoder(stream).Encode(a) // the asker has given up waiting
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
