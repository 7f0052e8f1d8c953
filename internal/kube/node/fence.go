package node

import (
	"context"
	"sync"

	"drover/internal/kube"
	"drover/internal/kube/fence"
	"drover/internal/wakeup"
)

// runFence renews the leases of the pods that opt in, until stop is called. That includes the
// agent's start and the kubelet's stop, either of which may outlast a lease.
func (a *Agent) runFence(ctx context.Context) (stop func(), err error) {
	credentials, err := kube.LoadFile(a.Settings.path(kubeconfigFile), "")
	if err != nil {
		return nil, err
	}
	a.fence, err = fence.Open(fence.Options{
		Node: a.Settings.Name, StateDir: StateDir, RunDir: "/run/drover-fence", Cgroups: "/sys/fs/cgroup", Log: a.Log,
		Connect: func() (*kube.Client, error) { return kube.New(credentials) },
		Report:  func(err error) { a.Report("fence", err) },
	})
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var running sync.WaitGroup
	running.Go(func() { a.fence.Run(ctx) })
	return func() {
		cancel()
		running.Wait()
	}, nil
}

// awaitFence reports false if ctx ends before the kubelet may start.
func (a *Agent) awaitFence(ctx context.Context) bool {
	if !wakeup.Closed(a.fence.Safe()) {
		a.Log.Warn("the kubelet waits for the API, as this node had pods under a lease, which may have been replaced")
	}
	return wakeup.Next(ctx, a.fence.Safe())
}
