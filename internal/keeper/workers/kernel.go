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

// The worker steers the kernel path, and the privileged process loads it. The keeper has
// the place where flows outlast both, gives the worker the key for their copies, and keeps
// saying which addresses it holds.

// kernelKeeper is the keeper's side.
type kernelKeeper struct {
	// turn is held while a worker gets orders or retires, so that only one at a time
	// works on the flows.
	turn    sync.Mutex
	locker  kernel.Locker
	reorder chan struct{}
}

// usesKernel counts the flows that outlast the config that made them.
func (s *Supervisor) usesKernel() bool {
	s.mu.Lock()
	cfg := s.cfg
	s.mu.Unlock()
	return cfg != nil && cfg.UsesKernel() || s.locker.Occupied()
}

// directKernel sends orders until ctx ends.
func (s *Supervisor) directKernel(ctx context.Context) {
	for pause := time.Duration(0); wakeup.Wait(ctx, s.reorder, pause); {
		pause = math.MaxInt64
		if s.usesKernel() {
			s.orderKernel(ctx, time.Second)
			pause = kernel.LeaseEvery
		}
	}
}

func (s *Supervisor) orderKernel(ctx context.Context, patience time.Duration) {
	s.turn.Lock()
	defer s.turn.Unlock()
	s.mu.Lock()
	p, cfg, held := s.current, s.cfg, s.held
	s.mu.Unlock()
	if p == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	// The self-check tells of a worker that does not answer.
	_, _ = call(ctx, p, protocol.Kernel, protocol.KernelOrders{Held: held, Port: cfg.Ports.Copies(), Keys: s.opts.CopyKeys()})
}
