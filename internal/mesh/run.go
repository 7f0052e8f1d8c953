package mesh

import (
	"context"
	"slices"
	"sync"
	"time"

	"drover/internal/api"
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
	var logged []api.Warning
	for wakeup.Wait(ctx, m.wakeNotifier, time.Hour) {
		m.mu.Lock()
		events, warnings := m.events, m.view.warnings
		m.events = nil
		m.mu.Unlock()

		if m.opts.Changed != nil {
			m.opts.Changed()
		}
		for _, w := range warnings {
			if !slices.Contains(logged, w) {
				m.log.Warn(w.Message, "code", w.Code)
			}
		}
		logged = warnings
		for _, e := range events {
			if m.opts.Event != nil {
				m.opts.Event(e.kind, e.subject, e.message)
			}
		}
	}
}
