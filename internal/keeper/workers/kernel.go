package workers

import (
	"context"
	"math"
	"sync"
	"time"

	"drover/internal/balancer/kernel"
	"drover/internal/wakeup"
	"drover/internal/worker/protocol"
)

// The kernel path runs in the worker. The keeper gives it the two things that only
// the keeper has, a place where flows outlast a worker and the key for their copies,
// and keeps saying which addresses it holds.

// kernelKeeper is the keeper's side.
type kernelKeeper struct {
	// turn is held while a worker gets orders or retires, so that only one at a time
	// works on the flows. It guards the rest.
	turn    sync.Mutex
	locker  *kernel.Locker // nil until a config asks for the kernel path
	reorder chan struct{}
}

// directKernel sends orders until ctx ends.
func (s *Supervisor) directKernel(ctx context.Context) {
	for pause := time.Duration(0); wakeup.Wait(ctx, s.reorder, pause); {
		pause = math.MaxInt64
		if s.orderKernel(ctx) {
			pause = kernel.LeaseEvery
		}
	}
}

// orderKernel reports whether the kernel path is in use. Flows outlast the config
// that made them, so once it has been, it stays so.
func (s *Supervisor) orderKernel(ctx context.Context) (used bool) {
	s.turn.Lock()
	defer s.turn.Unlock()
	s.mu.Lock()
	p, cfg, held := s.current, s.cfg, s.held
	s.mu.Unlock()
	if s.locker == nil && !cfg.UsesKernel() {
		return false
	}
	if s.locker == nil {
		locker, err := kernel.NewLocker()
		if err != nil {
			return true
		}
		s.locker = &locker
	}
	if p == nil {
		return true
	}
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	// The self-check tells of a worker that does not answer.
	if p.line.Send(ctx, protocol.Header{Op: protocol.Locker}, int(*s.locker)) == nil {
		_, _ = call(ctx, p, protocol.Kernel, protocol.KernelOrders{Held: held, Port: cfg.Ports.Copies(), Keys: s.opts.CopyKeys()})
	}
	return true
}
