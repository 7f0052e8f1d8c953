package agent

import (
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"net"
	"net/http"
	"runtime"

	"drover/internal/api"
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
	wire.Propose.Serve(mux, a.propose)
	wire.Revisions.Serve(mux, a.listRevisions)
	wire.Read.Serve(mux, a.readRevision)
	wire.Put.Serve(mux, a.put)
	wire.Fetch.Serve(mux, a.fetchRecord)
	wire.Await.Serve(mux, a.await)
	wire.Forget.Serve(mux, a.forget)
	wire.Goroutines.Serve(mux, func(context.Context, api.None) (int, error) { return runtime.NumGoroutine(), nil })
	api.PostFound.Serve(mux, a.found)
	api.PostRecover.Serve(mux, a.recoverStore)
	api.PostCredentials.Serve(mux, a.credentials)
	api.ServeSnapshots(mux, a)
}
