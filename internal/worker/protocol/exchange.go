package protocol

import (
	"encoding/json"
	"fmt"
	"io"
)

// Ask sends a request over a stream. Its error is the stream's, not the worker's.
func (o Op[Request, Value]) Ask(stream io.ReadWriter, request Request) (answer Answer[Value], err error) {
	if err := json.NewEncoder(stream).Encode(request); err != nil {
		return answer, err
	}
	err = json.NewDecoder(stream).Decode(&answer)
	return answer, err
}

// Respond answers the request on a stream.
func (o Op[Request, Value]) Respond(stream io.ReadWriter, do func(Request) (Value, error)) {
	var (
		request Request
		answer  Answer[Value]
	)
	err := json.NewDecoder(stream).Decode(&request)
	if err == nil {
		answer.Value, err = do(request)
	}
	if err != nil {
		answer.Error = err.Error()
	}
	_ = json.NewEncoder(stream).Encode(answer) // the keeper has given up waiting
}

// Handlers answer operations, by name.
type Handlers map[Name]func(io.ReadWriter)

// Handle adds the operation to handlers.
func (o Op[Request, Value]) Handle(handlers Handlers, do func(Request) (Value, error)) {
	handlers[o.Name] = func(stream io.ReadWriter) { o.Respond(stream, do) }
}

// Serve answers the request on a stream. One of a later release is refused.
func (h Handlers) Serve(name Name, stream io.ReadWriter) {
	if handle := h[name]; handle != nil {
		handle(stream)
		return
	}
	// The value is null, which decodes as whatever type the keeper expects.
	Op[json.RawMessage, *Nothing]{name}.Respond(stream, func(json.RawMessage) (*Nothing, error) {
		return nil, fmt.Errorf("this worker does not know the operation %q", name)
	})
}
