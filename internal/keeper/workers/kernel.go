package workers

import (
	"context"
	"errors"
	"net/netip"
	"reflect"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"drover/internal/balancer/kernel"
	"drover/internal/mesh"
)

// The kernel path runs in the worker. The keeper gives it the two things that only
// the keeper has, a place where flows outlast a worker and the key for their copies,
// and keeps saying which addresses it holds.

// kernelOrders are sent four times a second while the kernel path is in use.
type kernelOrders struct {
	Held []netip.Addr `json:"held"`
	Port uint16       `json:"port"`
	Keys [][]byte     `json:"keys"` // the first is used, and all are accepted
}

// kernelKeeper is the keeper's side.
type kernelKeeper struct {
	// turn is held while a worker gets orders or retires, so that only one at a time
	// works on the flows. It guards the rest.
	turn     sync.Mutex
	locker   *kernel.Locker // nil until a config asks for the kernel path
	equipped *process       // the worker that has it
	reorder  chan struct{}
}

// directKernel sends orders until ctx ends.
func (s *Supervisor) directKernel(ctx context.Context) {
	for {
		var again <-chan time.Time
		if s.orderKernel(ctx) {
			again = time.After(kernel.LeaseEvery)
		}
		select {
		case <-ctx.Done():
			return
		case <-again:
		case <-s.reorder:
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
	if s.equipped != p && p.send(ctx, header{Op: opLocker}, int(*s.locker)) == nil {
		s.equipped = p
	}
	// The self-check tells of a worker that does not answer.
	_, err := call[nothing](ctx, p, opKernel, kernelOrders{Held: held, Port: cfg.Ports.Copies(), Keys: s.opts.CopyKeys()})
	if err != nil && err.Error() == errNoLocker.Error() {
		s.equipped = nil
	}
	return true
}

var errNoLocker = errors.New("the worker has no locker")

// kernelWorker is the worker's side.
type kernelWorker struct {
	mu     sync.Mutex
	locker *kernel.Locker // until the path has it
	keys   *mesh.Keys     // nil before that
	given  [][]byte
}

func (k *kernelWorker) equip(fd int) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.locker != nil || k.keys != nil {
		unix.Close(fd) // it is the same one, from a keeper that has executed itself
		return
	}
	k.locker = new(kernel.Locker(fd))
}

// obey starts the path if need be. The copies' TLS has an authority of its own, so a
// worker never has what it takes to command a node.
func (k *kernelWorker) obey(path *kernel.Path, orders kernelOrders) (err error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	switch {
	case k.keys == nil && k.locker == nil:
		return errNoLocker
	case k.keys == nil:
		if k.keys, err = mesh.DeriveKeys("flow copies", orders.Keys...); err != nil {
			return err
		}
		path.Lease(orders.Held)
		path.Start(*k.locker, kernel.Copying{Port: orders.Port, Server: k.keys.ServerTLS(), Client: k.keys.ClientTLS()})
		k.locker = nil
	case !reflect.DeepEqual(orders.Keys, k.given):
		if err := k.keys.Install(orders.Keys...); err != nil {
			return err
		}
		path.Rekeyed()
	}
	k.given = orders.Keys
	path.Lease(orders.Held)
	return nil
}
