// Package privileged is the process that does for the worker what takes the keeper's
// rights: it runs check commands and loads the kernel path. It obeys only the keeper.
//
// The keeper does neither itself. A thread that starts a command holds up the garbage
// collector, and so the election, until the command has had its turn on a busy CPU.
package privileged

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"sync"

	"drover/internal/balancer/kernel"
	"drover/internal/config"
	"drover/internal/health"
	"drover/internal/worker/protocol"
)

// ChildCommand is the hidden command that runs Serve.
const ChildCommand = "privileged-process"

// Serve is the body of the process. It returns when its keeper has closed the line.
func Serve(ctx context.Context, _ *slog.Logger) error {
	keeper, err := protocol.Keeper()
	if err != nil {
		return err
	}
	return serve(ctx, keeper)
}

func serve(ctx context.Context, keeper protocol.Line) error {
	// Commands hold it for reading, so that the process ends only once they are killed.
	var running sync.RWMutex
	defer running.Lock()
	ctx, stop := context.WithCancel(ctx)
	defer stop()

	h := protocol.Handlers{}
	protocol.Execute.Work(ctx, h, func(ctx context.Context, e protocol.Execution) (health.Result, error) {
		running.RLock()
		defer running.RUnlock()
		result := health.Once(ctx, config.Check{Kind: config.CheckCommand, Command: e.Command, Timeout: e.Timeout}, e.Backend)
		return result, ctx.Err()
	})
	h[protocol.Locker] = func(_ protocol.Header, fd int) {
		loader := kernel.NewLoader(kernel.Locker(fd))
		protocol.LoadKernel.Handle(h, loader.Load)
		protocol.AttachKernel.Handle(h, func(links []uint32) (protocol.Nothing, error) { return protocol.Nothing{}, loader.Attach(links) })
		protocol.UnloadKernel.Handle(h, func(protocol.Nothing) (protocol.Nothing, error) { return protocol.Nothing{}, loader.Unload() })
	}
	if err := keeper.Serve(h); !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}
