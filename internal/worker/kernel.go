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
	mu         sync.Mutex
	privileges kernel.Privileges
	loader     *kernel.Loader // nil in a confined worker
	keys       *mesh.Keys     // nil before the first orders
	given      [][]byte
}

// equip takes the locker of a keeper that confines no worker, and loads no programs.
func (k *kernelWorker) equip(_ protocol.Header, fd int) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.privileges != nil {
		unix.Close(fd) // it is the same one, from a keeper that has executed itself
		return
	}
	k.loader = kernel.NewLoader(kernel.Locker(fd))
	k.privileges = k.loader
}

// stop leaves the flows to the next worker.
func (k *kernelWorker) stop(path *kernel.Path) {
	path.Stop()
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.loader != nil {
		k.loader.Close()
	}
}

// obey starts the path if need be. The copies' TLS has an authority of its own, so a
// worker never has what it takes to command a node.
func (k *kernelWorker) obey(path *kernel.Path, orders protocol.KernelOrders) (err error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	switch {
	case k.privileges == nil:
		return errors.New("the locker has not come")
	case k.keys == nil:
		if k.keys, err = mesh.DeriveKeys("flow copies", orders.Keys...); err != nil {
			return err
		}
		path.Lease(orders.Held)
		path.Start(k.privileges, kernel.Copying{Port: orders.Port, Server: k.keys.ServerTLS(), Client: k.keys.ClientTLS()})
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
