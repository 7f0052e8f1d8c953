package agent

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"runtime"

	"drover/internal/child"
	"drover/internal/inbox"
	"drover/internal/store/member"
	"drover/internal/store/wire"
)

// Serve is the life of the store process: it serves the keeper until the worlds or ctx
// end. It changes the process's working folder.
func Serve(ctx context.Context, worlds io.Reader, messages io.Writer, calls net.Conn, logs io.Writer) error {
	member.Tune()
	orders := child.Orders[*wire.Inputs](worlds)
	first, ok := <-orders
	if !ok {
		return io.EOF
	}
	a, err := begin(first, logs)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		defer cancel()
		for inputs := range orders {
			if a.setWorld(inputs) != nil {
				return
			}
		}
	}()
	go func() {
		encoder := json.NewEncoder(messages)
		for message := range a.out {
			_ = encoder.Encode(message) // it fails only if the keeper is gone, and then the worlds end too
		}
	}()
	mux := http.NewServeMux()
	a.routes(mux)
	server := &http.Server{Handler: mux, Protocols: new(http.Protocols)}
	server.Protocols.SetUnencryptedHTTP2(true)
	keeper := inbox.New()
	go func() { _ = server.Serve(keeper) }() // as long as the process
	keeper.Put(calls)
	return a.run(ctx)
}

func begin(inputs *wire.Inputs, logs io.Writer) (*Agent, error) {
	options := &slog.HandlerOptions{}
	if inputs.Debug {
		options.Level = slog.LevelDebug
	}
	return newAgent(slog.New(slog.NewTextHandler(logs, options)), inputs)
}

func (a *Agent) routes(mux *http.ServeMux) {
	mux.Handle(wire.Propose, call(a.propose))
	mux.Handle(wire.Revisions, call(a.listRevisions))
	mux.Handle(wire.Read, call(a.readRevision))
	mux.Handle(wire.Put, call(a.put))
	mux.Handle(wire.Fetch, call(a.fetchRecord))
	mux.Handle(wire.Await, call(a.await))
	mux.Handle(wire.Forget, call(a.forget))
	mux.Handle(wire.Found, call(a.found))
	mux.Handle(wire.Recover, call(a.recoverStore))
	mux.Handle(wire.Credentials, call(a.credentials))
	mux.Handle(wire.Goroutines, call(func(context.Context, struct{}) (int, error) { return runtime.NumGoroutine(), nil }))
	mux.HandleFunc(wire.Restore, func(w http.ResponseWriter, r *http.Request) {
		result, err := a.restore(r.Context(), r.Body, r.URL.Query().Has("confirmed"))
		answer(w, result, err)
	})
	mux.Handle(wire.Snapshot, download(func(w io.Writer, r *http.Request) error { return a.export(r.Context(), w, r.URL.Query().Has("plain")) }))
	mux.Handle(wire.Unseal, download(func(w io.Writer, r *http.Request) error { return a.exportFile(w, r.Body) }))
}

func download(write func(io.Writer, *http.Request) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		body := &watchedWriter{Writer: w}
		if err := write(body, r); err != nil && body.written {
			panic(http.ErrAbortHandler) // the only way left to say that it is not whole
		} else if err != nil {
			answer(w, struct{}{}, err)
		}
	}
}

func call[Request, Result any](do func(context.Context, Request) (Result, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var request Request
		var result Result
		err := json.NewDecoder(r.Body).Decode(&request)
		if err == nil {
			result, err = do(r.Context(), request)
		}
		answer(w, result, err)
	}
}

func answer[T any](w http.ResponseWriter, result T, err error) {
	if err == nil {
		_ = json.NewEncoder(w).Encode(result) // fails only if the keeper has left
		return
	}
	failure := wire.Error{Message: err.Error()}
	if known := new(wire.Error); errors.As(err, &known) {
		failure.Code = known.Code
	}
	w.WriteHeader(http.StatusConflict)
	_ = json.NewEncoder(w).Encode(failure)
}

type watchedWriter struct {
	io.Writer
	written bool
}

func (w *watchedWriter) Write(p []byte) (int, error) {
	w.written = true
	return w.Writer.Write(p)
}
