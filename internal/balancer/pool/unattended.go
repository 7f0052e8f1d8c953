package pool

import (
	"context"
	"time"

	"drover/internal/health"
	"drover/internal/wakeup"
)

// A keeper restarts a replica that stays unready, and so frees its clients. With no keeper they
// would wait for ever, as kubelets do on an API server that has lost its node's store.

// unattendedGrace outlasts a restart of drover, and is well within a pod's lease.
const unattendedGrace = 5 * time.Second

// setUnattended begins or ends the watch. The caller holds the pool's lock.
func (b *Backend) setUnattended(unattended bool) {
	switch {
	case unattended && b.attend == nil:
		var ctx context.Context
		ctx, b.attend = context.WithCancel(b.pool.ctx)
		b.pool.workers.Go(func() { b.cutWhileUnready(ctx) })
	case !unattended && b.attend != nil:
		b.attend()
		b.attend = nil
	}
}

func (b *Backend) cutWhileUnready(ctx context.Context) {
	p := b.pool
	for pause := unattendedGrace; wakeup.Sleep(ctx, pause); pause = silentPause {
		p.mu.Lock()
		stuck := b.result.State == health.NotReady && b.active > 0
		p.mu.Unlock()
		if stuck {
			p.hooks.Cut(b)
		}
	}
}
