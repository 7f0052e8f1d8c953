package floating

import (
	"context"
	"fmt"
	"sync"

	"drover/internal/address"
	"drover/internal/config"
	"drover/internal/netfilter"
)

// kernel is the address manager and its goroutine.
type kernel struct {
	*address.Manager
	table *netfilter.Table
	stop  func()
}

func newKernel(opts Options) (*kernel, error) {
	fd := -1
	if opts.From != nil {
		fd = opts.From.Table
	}
	k := &kernel{table: netfilter.New(tableName(opts.Config.Ports), fd)}
	var err error
	k.Manager, err = address.New(address.Options{
		Log: opts.Log, Table: k.table, Event: opts.Event, Changed: opts.Inbox.Poke, Cut: opts.Workers.Cut,
	})
	return k, err
}

func (k *kernel) start() {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { k.Run(ctx) })
	k.stop = func() {
		cancel()
		running.Wait()
	}
}

func (k *kernel) close() error {
	k.stop()
	return k.Close()
}

// tableName keeps apart the rules of two clusters that share a host.
func tableName(ports config.Ports) string {
	if ports == config.DefaultPorts {
		return "drover"
	}
	return fmt.Sprintf("drover-%d", ports)
}
