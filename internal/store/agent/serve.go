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
	"sync/atomic"

	"drover/internal/inbox"
	"drover/internal/store/member"
	"drover/internal/store/wire"
)

// Serve is the life of the store process: it serves the keeper on conn until
// that closes or ctx ends. It changes the process's working folder.
func Serve(ctx context.Context, conn net.Conn, logs io.Writer) error {
	member.Tune()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var agent atomic.Pointer[Agent]
	started := make(chan error, 1)
	mux := http.NewServeMux()
	mux.HandleFunc(wire.Session, func(w http.ResponseWriter, r *http.Request) {
		defer cancel()
		worlds := json.NewDecoder(r.Body)
		a, err := begin(worlds, logs)
		if err == nil {
			a.routes(mux)
			agent.Store(a)
		}
		if started <- err; err == nil {
			a.session(worlds, w)
		}
	})
	server := &http.Server{Handler: mux, Protocols: new(http.Protocols), ConnState: func(_ net.Conn, state http.ConnState) {
		if state == http.StateClosed {
			cancel()
		}
	}}
	server.Protocols.SetUnencryptedHTTP2(true)
	keeper := inbox.New()
	go func() { _ = server.Serve(keeper) }() // as long as the process
	keeper.Put(conn)
	select {
	case err := <-started:
		if err != nil {
			return err
		}
		return agent.Load().run(ctx)
	case <-ctx.Done():
		return nil
	}
}

func begin(worlds *json.Decoder, logs io.Writer) (*Agent, error) {
	world := new(wire.World)
	if err := worlds.Decode(world); err != nil {
		return nil, err
	}
	options := &slog.HandlerOptions{}
	if world.Debug {
		options.Level = slog.LevelDebug
	}
	return newAgent(slog.New(slog.NewTextHandler(logs, options)), world)
}

// session takes the keeper's worlds and gives it the messages, until it leaves.
func (a *Agent) session(worlds *json.Decoder, w http.ResponseWriter) {
	left := make(chan struct{})
	go func() {
		defer close(left)
		for {
			if world := new(wire.World); worlds.Decode(world) != nil || a.setWorld(world) != nil {
				return
			}
		}
	}()
	for messages := json.NewEncoder(w); http.NewResponseController(w).Flush() == nil; {
		select {
		case message := <-a.out:
			_ = messages.Encode(message) // the flush fails too
		case <-left:
			return
		}
	}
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
