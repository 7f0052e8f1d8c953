package mesh

import (
	"context"
	"sync"
	"time"

	"drover/internal/notice"
	"drover/internal/wakeup"
)

// Run gossips until ctx ends. It tells nobody that it stops, since the node may
// be back at once. Whatever goes wrong meanwhile, such as a port in use or a
// full disk, becomes a warning and is tried again.
func (m *Mesh) Run(ctx context.Context) error {
	var loops sync.WaitGroup
	for _, loop := range []func(context.Context){
		m.keepSurveying, m.keepResolving, m.keepGossiping, m.keepDiscovering, m.keepSaving, m.keepNotifying,
	} {
		loops.Go(func() { loop(ctx) })
	}
	loops.Wait()
	return nil
}

// keepNotifying is the one caller of Changed and Event.
func (m *Mesh) keepNotifying(ctx context.Context) {
	var logged notice.Warnings
	for wakeup.Wait(ctx, m.wakeNotifier, time.Hour) {
		m.mu.Lock()
		events, warnings := m.events, m.view.warnings
		m.events = nil
		m.mu.Unlock()

		if m.opts.Changed != nil {
			m.opts.Changed()
		}
		warnings.Since(logged).Log(m.log)
		logged = warnings
		m.opts.Event.Record(events...)
	}
}
