package worker

import (
	"errors"
	"reflect"
	"sync"

	"golang.org/x/sys/unix"

	"drover/internal/balancer/kernel"
	"drover/internal/mesh"
	"drover/internal/worker/protocol"
)

// kernelWorker runs the kernel path on the keeper's orders.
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
		unix.Close(fd) // it is the same one
		return
	}
	k.locker = new(kernel.Locker(fd))
}

// obey starts the path if need be. The copies' TLS has an authority of its own, so a
// worker never has what it takes to command a node.
func (k *kernelWorker) obey(path *kernel.Path, orders protocol.KernelOrders) (none protocol.Nothing, err error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	switch {
	case k.keys == nil && k.locker == nil:
		return none, errors.New("the locker has not come")
	case k.keys == nil:
		if k.keys, err = mesh.DeriveKeys("flow copies", orders.Keys...); err != nil {
			return none, err
		}
		path.Lease(orders.Held)
		path.Start(*k.locker, kernel.Copying{Port: orders.Port, Server: k.keys.ServerTLS(), Client: k.keys.ClientTLS()})
		k.locker = nil
	case !reflect.DeepEqual(orders.Keys, k.given):
		if err := k.keys.Install(orders.Keys...); err != nil {
			return none, err
		}
		path.Rekeyed()
	}
	k.given = orders.Keys
	path.Lease(orders.Held)
	return none, nil
}
